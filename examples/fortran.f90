! Sends a field that grows at each step to the GPU and back, then shows the statistics and an error.
!   gfortran include/vram.f90 examples/fortran.f90 $(pkg-config --libs vram)
program fortran
    use, intrinsic :: iso_c_binding
    use vram
    implicit none
    type(vram_stats) :: stats
    type(c_ptr) :: block
    integer :: step

    call check(vram_tag_push('field'))
    do step = 1, 3
        call check(vram_mark('step'))
        call round_trip(100 * step, 200)
    end do
    call check(vram_tag_pop())

    call check(vram_device_stats(stats))
    print '(i0, a, i0, a)', stats%allocations, ' allocations, with a peak of ', stats%peak_live_bytes, ' bytes'
    if (vram_malloc_matrix(block, -5, 200, VRAM_DOUBLE) /= VRAM_OK) print '(a)', vram_last_error()

contains

    subroutine round_trip(rows, cols)
        integer, intent(in) :: rows, cols
        real(c_double), target :: sent(rows, cols), received(rows, cols)
        integer(c_size_t) :: bytes
        type(c_ptr) :: field

        call random_number(sent)
        bytes = size(sent, kind=c_size_t) * c_sizeof(sent(1, 1))
        call check(vram_malloc_matrix(field, rows, cols, VRAM_DOUBLE))
        call check(vram_copy(field, c_loc(sent), bytes))
        call check(vram_copy(c_loc(received), field, bytes))
        call check(vram_free(field))
        if (any(abs(sent - received) > 0)) error stop 'The field came back changed.'
    end subroutine

    subroutine check(status)
        integer(c_int), intent(in) :: status
        if (status == VRAM_OK) return
        print '(a)', vram_last_error()
        error stop
    end subroutine
end program
