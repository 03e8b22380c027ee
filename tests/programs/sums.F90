! What sums.c does on the world. Define HEADER for mpif.h, or MODULE as mpi or mpi_f08.
program sums
#ifdef HEADER
  include 'mpif.h'
#else
  use MODULE
#endif
  double precision :: values(100)
  integer :: ranks, turn, error
  call MPI_Init(error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do turn = 1, 5
    values = 1
    call MPI_Allreduce(MPI_IN_PLACE, values, 100, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    if (any(values /= ranks)) call MPI_Abort(MPI_COMM_WORLD, 1, error)
  end do
  call MPI_Finalize(error)
end program
