// The C++ bindings that MPI-3 removed, with their callbacks, on two or more ranks. Compile it with another MPI's headers.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "bindings.cc:%d: not %s\n", __LINE__, #condition), exit(1)

static int seen_code, deleted, marker;

// Appends a digit, so the order shows.
static void append(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type == MPI::INT && type.Get_size() == sizeof(int));
    for (int at = 0; at < count; at++) {
        int &right = static_cast<int *>(inout)[at], shift = 1;
        while (shift <= right) shift *= 10;
        right += shift * static_cast<const int *>(in)[at];
    }
}

static void subtract(const void *, void *inout, int, const MPI::Datatype &) { *static_cast<int *>(inout) = -1; }

static void operations(const MPI::Comm &world) {
    MPI::Op first, second;
    first.Init(append, false);
    second.Init(subtract, true);
    int digit = world.Get_rank() + 1, result, expected = 0;
    for (int rank = 0; rank < world.Get_size(); rank++) expected = 10 * expected + rank + 1;
    world.Allreduce(&digit, &result, 1, MPI::INT, first);
    CHECK(result == expected);
    world.Allreduce(&digit, &result, 1, MPI::INT, second);
    CHECK(result == -1);
    world.Allreduce(MPI::IN_PLACE, &digit, 1, MPI::INT, MPI::MAX);
    CHECK(digit == world.Get_size());
    first.Free();
    second.Free();
    CHECK(first == MPI::OP_NULL);
}

static void on_communicator(MPI::Comm &comm, int *code, ...) { seen_code = comm.Get_size() == 1 ? *code : -1; }

static void on_window(MPI::Win &window, int *code, ...) { seen_code = window.Get_group().Get_size() == 1 ? *code : -1; }

static void on_file(MPI::File &file, int *code, ...) { seen_code = file.Get_size() == 0 ? *code : -1; }

static void handlers() {
    MPI::Intracomm comm = MPI::COMM_SELF.Dup();
    MPI::Errhandler handler = MPI::Comm::Create_errhandler(on_communicator);
    comm.Set_errhandler(handler);
    handler.Free();
    comm.Send(&marker, 1, MPI::INT, 7, 0);
    CHECK(MPI::Get_error_class(seen_code) == MPI::ERR_RANK);

    MPI::Win window = MPI::Win::Create(&marker, sizeof marker, 1, MPI::INFO_NULL, comm);
    window.Set_errhandler(MPI::Win::Create_errhandler(on_window));
    window.Call_errhandler(MPI::ERR_OTHER);
    CHECK(seen_code == MPI::ERR_OTHER);
    window.Free();

    char name[32];
    snprintf(name, sizeof name, "empty-%d", MPI::COMM_WORLD.Get_rank());
    MPI::File file = MPI::File::Open(comm, name, MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE, MPI::INFO_NULL);
    file.Set_errhandler(MPI::File::Create_errhandler(on_file));
    file.Call_errhandler(MPI::ERR_IO);
    CHECK(seen_code == MPI::ERR_IO);
    file.Close();

    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        comm.Send(&marker, 1, MPI::INT, 0, -7);
#ifdef OPEN_MPI
        seen_code = MPI::mpi_errno;
#endif
    } catch (MPI::Exception &error) {
        seen_code = error.Get_error_code();
    }
    CHECK(MPI::Get_error_class(seen_code) == MPI::ERR_TAG);
    comm.Free();
}

static int copy_next(const MPI::Comm &old, int, void *state, void *value, void *copy, bool &keep) {
    CHECK(state == &marker && dynamic_cast<const MPI::Cartcomm *>(&old));
    *static_cast<void **>(copy) = static_cast<char *>(value) + 1;
    keep = true;
    return MPI::SUCCESS;
}

template <class Object> static int count_deletion(Object &, int, void *, void *state) {
    CHECK(state == &marker);
    return deleted++, MPI::SUCCESS;
}

static void attributes() {
    int one = 1, key = MPI::Comm::Create_keyval(copy_next, count_deletion<MPI::Comm>, &marker);
    bool periodic = false;
    char text[] = "ab", *found;
    MPI::Cartcomm line = MPI::COMM_SELF.Create_cart(1, &one, &periodic, false);
    line.Set_attr(key, text);
    MPI::Cartcomm copy = line.Dup();
    CHECK(copy.Get_attr(key, &found) && found == text + 1);
    copy.Free();
    line.Free();
    CHECK(deleted == 2);

    MPI::Datatype::Copy_attr_function *no_copy = 0;
    MPI::Datatype pair = MPI::DOUBLE.Create_contiguous(2);
    pair.Set_attr(MPI::Datatype::Create_keyval(no_copy, count_deletion<MPI::Datatype>, &marker), text);
    pair.Free();
    CHECK(deleted == 3 && pair == MPI::DATATYPE_NULL);
}

static int describe(void *, MPI::Status &status) { return status.Set_tag(9), MPI::SUCCESS; }
static int release(void *state) { return ++*static_cast<int *>(state), MPI::SUCCESS; }
static int cancel(void *, bool) { return MPI::SUCCESS; }

static void generalised_requests() {
    int released = 0;
    MPI::Status status;
    MPI::Grequest request = MPI::Grequest().Start(describe, release, cancel, &released);
    request.Complete();
    request.Wait(status);
    CHECK(status.Get_tag() == 9 && released == 1);
}

int main() {
    MPI::Init();
    operations(MPI::COMM_WORLD);
    handlers();
    attributes();
    generalised_requests();
    if (MPI::COMM_WORLD.Get_rank() == 0) puts("passed");
    MPI::Finalize();
}
