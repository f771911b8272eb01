! Ends the job unless the condition holds.
subroutine check(condition, what)
    logical, intent(in) :: condition
    character(len=*), intent(in) :: what
    if (.not. condition) then
        write (0, *) 'failed: ', what
        error stop 1
    end if
end subroutine
