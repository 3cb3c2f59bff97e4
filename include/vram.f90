! libvram for Fortran 2008. Compile this file with your program, since module files differ between compilers.
! The calls are those of vram.h, on the current device. Each but vram_last_error returns a status.
module vram
    use, intrinsic :: iso_c_binding
    implicit none
    private
    public :: vram_malloc, vram_malloc_matrix, vram_malloc_pinned, vram_malloc_managed, vram_free, vram_copy, vram_trim
    public :: vram_malloc_async, vram_free_async, vram_mark, vram_tag_push, vram_tag_pop, vram_device_stats, vram_last_error

    integer(c_int), parameter, public :: &
        VRAM_OK = 0, VRAM_ERR_OUT_OF_MEMORY = 1, VRAM_ERR_INVALID_ARGUMENT = 2, VRAM_ERR_INVALID_POINTER = 3, &
        VRAM_ERR_NO_DEVICE = 4, VRAM_ERR_CONFIG = 5, VRAM_ERR_CAPTURING = 6, VRAM_ERR_FORKED = 7, VRAM_ERR_BUSY = 8, &
        VRAM_ERR_CUDA = 9, VRAM_ERR_OVERRUN = 10

    integer(c_int), parameter, public :: &
        VRAM_CHAR = 1, VRAM_INT = 2, VRAM_FLOAT = 3, VRAM_DOUBLE = 4, VRAM_COMPLEX_FLOAT = 5, VRAM_COMPLEX_DOUBLE = 6, &
        VRAM_HALF = 7, VRAM_BFLOAT16 = 8, VRAM_INT8 = 9, VRAM_INT16 = 11, VRAM_INT32 = 13, VRAM_INT64 = 15

    ! free_bytes is -1 where it is unknown.
    type, bind(c), public :: vram_stats
        integer(c_size_t) :: live_bytes, peak_live_bytes, reserved_bytes, peak_reserved_bytes
        integer(c_size_t) :: free_bytes, total_bytes, largest_free_bytes
        integer(c_int64_t) :: live_blocks, allocations, frees, failures
        integer(c_int64_t) :: driver_allocations, driver_frees, device_waits, stream_waits
    end type

    ! status = vram_malloc(block, bytes), with either kind of integer
    interface vram_malloc
        module procedure malloc_32, malloc_64
    end interface

    ! status = vram_malloc_matrix(block, rows, cols, type), with either kind for each size
    interface vram_malloc_matrix
        module procedure malloc_matrix_32_32, malloc_matrix_32_64, malloc_matrix_64_32, malloc_matrix_64_64
    end interface

    ! status = vram_malloc_async(block, bytes, stream). The stream is a type(c_ptr), or an integer(c_intptr_t) as CUDA
    ! Fortran and OpenACC give it. Null or 0 is the legacy default stream.
    interface vram_malloc_async
        module procedure malloc_async_32, malloc_async_64, malloc_async_32_handle, malloc_async_64_handle
    end interface

    ! status = vram_free_async(block, stream)
    interface vram_free_async
        module procedure free_async, free_async_handle
    end interface

    interface
        ! The CPU can use both kinds, through c_f_pointer.
        integer(c_int) function vram_malloc_pinned(block, bytes) bind(c)
            import
            type(c_ptr), intent(out) :: block
            integer(c_size_t), value :: bytes
        end function

        integer(c_int) function vram_malloc_managed(block, bytes) bind(c)
            import
            type(c_ptr), intent(out) :: block
            integer(c_size_t), value :: bytes
        end function

        ! Either side is a block, or c_loc of host memory.
        integer(c_int) function vram_copy(to, from, bytes) bind(c)
            import
            type(c_ptr), value :: to, from
            integer(c_size_t), value :: bytes
        end function

        integer(c_int) function vram_tag_pop() bind(c)
            import
        end function

        integer(c_int) function c_malloc(block, rows, cols, type) bind(c, name='vram_malloc_signed')
            import
            type(c_ptr), intent(out) :: block
            integer(c_int64_t), value :: rows, cols
            integer(c_int), value :: type
        end function

        integer(c_int) function c_free(block) bind(c, name='vram_free')
            import
            type(c_ptr), value :: block
        end function

        integer(c_int) function c_malloc_async(block, bytes, stream) bind(c, name='vram_malloc_async')
            import
            type(c_ptr), intent(out) :: block
            integer(c_size_t), value :: bytes
            type(c_ptr), value :: stream
        end function

        integer(c_int) function c_free_async(block, stream) bind(c, name='vram_free_async')
            import
            type(c_ptr), value :: block, stream
        end function

        integer(c_int) function c_trim(device) bind(c, name='vram_trim')
            import
            type(c_ptr), value :: device
        end function

        integer(c_int) function c_mark(name) bind(c, name='vram_mark')
            import
            character(kind=c_char), intent(in) :: name(*)
        end function

        integer(c_int) function c_tag_push(tag) bind(c, name='vram_tag_push')
            import
            character(kind=c_char), intent(in) :: tag(*)
        end function

        integer(c_int) function c_stats(device, stats, size) bind(c, name='vram_device_stats_sized')
            import
            type(c_ptr), value :: device
            type(vram_stats), intent(out) :: stats
            integer(c_size_t), value :: size
        end function

        type(c_ptr) function c_last_error() bind(c, name='vram_last_error')
            import
        end function

        integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    integer(c_int) function malloc_32(block, bytes) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int32_t), intent(in) :: bytes
        status = c_malloc(block, 1_c_int64_t, int(bytes, c_int64_t), VRAM_CHAR)
    end function

    integer(c_int) function malloc_64(block, bytes) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int64_t), intent(in) :: bytes
        status = c_malloc(block, 1_c_int64_t, bytes, VRAM_CHAR)
    end function

    integer(c_int) function malloc_matrix_32_32(block, rows, cols, type) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int32_t), intent(in) :: rows, cols
        integer(c_int), intent(in) :: type
        status = c_malloc(block, int(rows, c_int64_t), int(cols, c_int64_t), type)
    end function

    integer(c_int) function malloc_matrix_32_64(block, rows, cols, type) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int32_t), intent(in) :: rows
        integer(c_int64_t), intent(in) :: cols
        integer(c_int), intent(in) :: type
        status = c_malloc(block, int(rows, c_int64_t), cols, type)
    end function

    integer(c_int) function malloc_matrix_64_32(block, rows, cols, type) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int64_t), intent(in) :: rows
        integer(c_int32_t), intent(in) :: cols
        integer(c_int), intent(in) :: type
        status = c_malloc(block, rows, int(cols, c_int64_t), type)
    end function

    integer(c_int) function malloc_matrix_64_64(block, rows, cols, type) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int64_t), intent(in) :: rows, cols
        integer(c_int), intent(in) :: type
        status = c_malloc(block, rows, cols, type)
    end function

    integer(c_int) function malloc_async_64(block, bytes, stream) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int64_t), intent(in) :: bytes
        type(c_ptr), intent(in) :: stream
        if (bytes >= 0) then
            status = c_malloc_async(block, bytes, stream)
        else ! size_t has no sign, so the signed call reports the error
            status = vram_malloc(block, bytes)
        end if
    end function

    integer(c_int) function malloc_async_32(block, bytes, stream) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int32_t), intent(in) :: bytes
        type(c_ptr), intent(in) :: stream
        status = malloc_async_64(block, int(bytes, c_int64_t), stream)
    end function

    integer(c_int) function malloc_async_64_handle(block, bytes, stream) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int64_t), intent(in) :: bytes
        integer(c_intptr_t), intent(in) :: stream
        status = malloc_async_64(block, bytes, transfer(stream, c_null_ptr))
    end function

    integer(c_int) function malloc_async_32_handle(block, bytes, stream) result(status)
        type(c_ptr), intent(out) :: block
        integer(c_int32_t), intent(in) :: bytes
        integer(c_intptr_t), intent(in) :: stream
        status = malloc_async_64(block, int(bytes, c_int64_t), transfer(stream, c_null_ptr))
    end function

    integer(c_int) function free_async(block, stream) result(status)
        type(c_ptr), intent(inout) :: block
        type(c_ptr), intent(in) :: stream
        status = c_free_async(block, stream)
        if (status == VRAM_OK .or. status == VRAM_ERR_OVERRUN) block = c_null_ptr
    end function

    integer(c_int) function free_async_handle(block, stream) result(status)
        type(c_ptr), intent(inout) :: block
        integer(c_intptr_t), intent(in) :: stream
        status = free_async(block, transfer(stream, c_null_ptr))
    end function

    ! Like deallocate, it leaves the pointer null.
    integer(c_int) function vram_free(block) result(status)
        type(c_ptr), intent(inout) :: block
        status = c_free(block)
        if (status == VRAM_OK .or. status == VRAM_ERR_OVERRUN) block = c_null_ptr
    end function

    integer(c_int) function vram_trim() result(status)
        status = c_trim(c_null_ptr)
    end function

    integer(c_int) function vram_mark(name) result(status)
        character(*), intent(in) :: name
        status = c_mark(trim(name) // c_null_char)
    end function

    integer(c_int) function vram_tag_push(tag) result(status)
        character(*), intent(in) :: tag
        status = c_tag_push(trim(tag) // c_null_char)
    end function

    integer(c_int) function vram_device_stats(stats) result(status)
        type(vram_stats), intent(out) :: stats
        status = c_stats(c_null_ptr, stats, c_sizeof(stats))
    end function

    function vram_last_error() result(message)
        character(:), allocatable :: message
        character(kind=c_char), pointer :: characters(:)
        call c_f_pointer(c_last_error(), characters, [c_strlen(c_last_error())])
        allocate (character(size(characters)) :: message)
        message = transfer(characters, message)
    end function
end module
