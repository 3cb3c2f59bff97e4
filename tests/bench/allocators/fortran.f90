! The loop of step.h, through libvram's Fortran module.
logical(c_bool) function replay_in_fortran(steps, count, slots, streams, stream_mask) result(succeeded) bind(c)
    use, intrinsic :: iso_c_binding
    use vram
    implicit none
    integer(c_size_t), value :: count, stream_mask
    integer(c_int64_t), intent(in) :: steps(count)
    type(c_ptr), intent(inout) :: slots(0:*)
    integer(c_intptr_t), intent(in) :: streams(0:*)
    integer, parameter :: SLOT_BITS = 23, BYTES_BITS = 40
    integer(c_int64_t) :: index, slot, bytes

    succeeded = .false.
    do index = 1, count
        slot = ibits(steps(index), 1, SLOT_BITS)
        bytes = ibits(steps(index), 1 + SLOT_BITS, BYTES_BITS)
        if (btest(steps(index), 0)) then
            if (vram_free_async(slots(slot), streams(iand(bytes, stream_mask))) /= VRAM_OK) return
        else
            if (vram_malloc_async(slots(slot), bytes, streams(iand(bytes, stream_mask))) /= VRAM_OK) return
        end if
    end do
    succeeded = .true.
end function
