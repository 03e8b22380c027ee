"""Solves Poisson's equation on a 32 by 32 grid, by default with conjugate gradients.

It runs in PETSc's Python, and takes PETSc's options and `-solves N`.
"""

import sys
import time

import petsc4py

SIDE = 32


def main() -> None:
    petsc4py.init(sys.argv)
    from petsc4py import PETSc

    matrix = PETSc.Mat().createAIJ((SIDE * SIDE, SIDE * SIDE), nnz=(5, 4))
    for row in range(*matrix.getOwnershipRange()):
        y, x = divmod(row, SIDE)
        matrix[row, row] = 4.0
        for j, i in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if 0 <= i < SIDE and 0 <= j < SIDE:
                matrix[row, j * SIDE + i] = -1.0
    matrix.assemble()
    solution, source = matrix.createVecs()
    source.set(1.0)

    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setFromOptions()
    began = time.monotonic()
    for _ in range(PETSc.Options().getInt("solves", 1)):
        solver.solve(source, solution)
    seconds = time.monotonic() - began
    PETSc.Sys.Print(f"{solver.getIterationNumber()} iterations, solved in {seconds:.2f} s")
    sys.exit(0 if solver.getConvergedReason() > 0 else 1)


if __name__ == "__main__":
    main()
