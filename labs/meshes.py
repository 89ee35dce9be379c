"""Writes a mesh with FEniCSx, and reads and partitions it several times."""

from dolfinx import io, mesh
from mpi4py import MPI

SIDE = 24
READS = 10


def main() -> None:
    world = MPI.COMM_WORLD
    with io.XDMFFile(world, "mesh.xdmf", "w") as file:
        file.write_mesh(mesh.create_unit_square(world, SIDE, SIDE))
    for _ in range(READS):
        with io.XDMFFile(world, "mesh.xdmf", "r") as file:
            topology = file.read_mesh().topology
        vertices, cells = (world.allreduce(topology.index_map(dimension).size_local) for dimension in (0, 2))
        if (vertices, cells) != ((SIDE + 1) ** 2, 2 * SIDE**2):
            raise SystemExit(f"the ranks own {vertices} vertices and {cells} cells")
    if world.rank == 0:
        print(f"read {READS} meshes on {world.size} ranks")


if __name__ == "__main__":
    main()
