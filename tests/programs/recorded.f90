! Known collective calls through mpi_f08, which reaches some of MPI by the PMPI names.
program recorded
  use mpi_f08
  implicit none
  double precision :: total = 1
  integer, asynchronous :: numbers(3) = 0
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Ibcast(numbers, 3, MPI_INTEGER, 0, MPI_COMM_WORLD, request)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call MPI_Barrier(MPI_COMM_WORLD)
  call MPI_Finalize()
end program
