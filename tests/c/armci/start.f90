! Starts Global Arrays from Fortran, as NWChem does.
program start
    use mpi
    integer :: error
    integer(8), external :: ga_nnodes
    call mpi_init(error)
    call ga_initialize()
    print '(i0, a)', ga_nnodes(), ' ranks'
    call ga_terminate()
    call mpi_finalize(error)
end program
