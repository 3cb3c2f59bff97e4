! Every mix of integer kinds, with good sizes and with negative ones.
program integer_kinds
    use, intrinsic :: iso_c_binding
    use vram
    implicit none
    integer, parameter :: long = c_int64_t
    integer(c_intptr_t), parameter :: stream = 2 ! cudaStreamPerThread
    type(c_ptr) :: block

    call assert_allocated(vram_malloc(block, 7))
    call assert_allocated(vram_malloc(block, 5000000000_long))
    call assert_allocated(vram_malloc_matrix(block, 2, 3, VRAM_FLOAT))
    call assert_allocated(vram_malloc_matrix(block, 4, 5_long, VRAM_INT64))
    call assert_allocated(vram_malloc_matrix(block, 6_long, 7, VRAM_COMPLEX_DOUBLE))
    call assert_allocated(vram_malloc_matrix(block, 40000_long, 30000_long, VRAM_DOUBLE))
    call assert_allocated(vram_malloc_pinned(block, 8_c_size_t))
    call assert_allocated(vram_malloc_managed(block, 9_c_size_t))
    call assert_allocated(vram_malloc_async(block, 10, c_null_ptr))
    call assert_allocated(vram_malloc_async(block, 11_long, stream))
    if (vram_malloc_async(block, 12, stream) /= VRAM_OK) error stop 'async allocation'
    if (vram_free_async(block, stream) /= VRAM_OK) error stop 'async free'
    if (vram_malloc_async(block, 13_long, c_null_ptr) /= VRAM_OK) error stop 'async allocation'
    if (vram_free_async(block, c_null_ptr) /= VRAM_OK) error stop 'async free'
    if (c_associated(block)) error stop 'not null after the async free'
    if (vram_trim() /= VRAM_OK) error stop 'trim'

    call assert_rejected(vram_malloc(block, -1))
    call assert_rejected(vram_malloc(block, -1_long))
    call assert_rejected(vram_malloc_matrix(block, -2, -3, VRAM_FLOAT))
    call assert_rejected(vram_malloc_matrix(block, 0, -5_long, VRAM_FLOAT))
    call assert_rejected(vram_malloc_matrix(block, -6_long, 7, VRAM_FLOAT))
    call assert_rejected(vram_malloc_matrix(block, 1_long, -1_long, VRAM_FLOAT))
    call assert_rejected(vram_malloc_async(block, -1, stream))
    print '(a)', 'all rejected'

contains

    subroutine assert_allocated(status)
        integer(c_int), intent(in) :: status
        if (status /= VRAM_OK .or. .not. c_associated(block)) error stop 'not allocated'
        if (vram_free(block) /= VRAM_OK) error stop 'not freed'
        if (c_associated(block)) error stop 'not null after the free'
    end subroutine

    subroutine assert_rejected(status)
        integer(c_int), intent(in) :: status
        if (status /= VRAM_ERR_INVALID_ARGUMENT .or. c_associated(block)) error stop 'not rejected'
        if (index(vram_last_error(), 'negative') == 0) error stop 'not explained'
    end subroutine
end program
