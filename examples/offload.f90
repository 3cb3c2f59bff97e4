! Gives pooled scratch arrays to OpenACC or OpenMP regions, which then allocate and copy nothing.
!   gfortran -fopenacc include/vram.f90 examples/offload.f90 $(pkg-config --libs vram)      or -fopenmp
program offload
    use, intrinsic :: iso_c_binding
    use vram
    implicit none
    integer, parameter :: n = 1000
    real(c_double), pointer, contiguous :: scratch(:)
    real(c_double) :: total
    type(c_ptr) :: block
    integer :: step

    do step = 0, 2
        if (vram_malloc_matrix(block, n, 1, VRAM_DOUBLE) /= VRAM_OK) call stop_with_error()
        call c_f_pointer(block, scratch, [n])
        call sum_multiples(scratch, step, total)
        if (vram_free(block) /= VRAM_OK) call stop_with_error()
    end do
    print '(a, i0)', 'sum = ', nint(total)

contains

    ! deviceptr and is_device_ptr take a dummy argument.
    subroutine sum_multiples(values, factor, total)
        real(c_double) :: values(n)
        integer, value :: factor
        real(c_double), intent(out) :: total
        integer :: i

        total = 0
        !$acc parallel loop deviceptr(values) reduction(+:total)
        !$omp target teams distribute parallel do is_device_ptr(values) reduction(+:total)
        do i = 1, n
            values(i) = factor * i
            total = total + values(i)
        end do
    end subroutine

    subroutine stop_with_error()
        print '(a)', vram_last_error()
        error stop
    end subroutine
end program
