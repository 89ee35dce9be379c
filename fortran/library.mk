# Builds one ABI's Fortran library. It is C, so this needs no Fortran compiler. The main Makefile runs it with:
#
#   ABI        standard, mpich or open_mpi
#   OUT        the folder that holds the generated sources, and gets the objects
#   LIBRARY    the library to make
#   LIBRARIES  the libraries that it calls, which are beside it

SOURCES := $(wildcard fortran/library/*.c)
OBJECTS := $(OUT)/mpi.o $(OUT)/pmpi.o $(SOURCES:fortran/library/%.c=$(OUT)/%.o)
HEADERS := $(wildcard fortran/library/*.h) $(OUT)/functions.h fronts/relay.h fortran/library.mk
MACRO_standard := STANDARD_ABI
MACRO_mpich := MPICH_ABI
MACRO_open_mpi := OPEN_MPI_ABI
COMPILE = $(CC) -std=gnu11 -Wall -fPIC -fno-plt -D$(MACRO_$(ABI)) -I$(OUT) -Ifortran/library -Ifronts

$(LIBRARY): $(OBJECTS) fortran/library/exports.map
	$(CC) -shared -o $@.new -Wl,-soname,$(@F),--version-script=fortran/library/exports.map,-rpath,'$$ORIGIN' \
		-Wl,-z,defs,-z,nodelete,-z,noexecstack $(LDFLAGS) $(OBJECTS) $(LIBRARIES) $(@D)/libferry_engine.so.1 -lpthread
	mv $@.new $@

$(OUT)/%.o: fortran/library/%.c $(HEADERS)
	$(COMPILE) -O2 -c $< -o $@

# A thousand functions of a few calls each, which a higher level only makes slower to compile.
$(OUT)/%.o: $(OUT)/%.c $(HEADERS)
	$(COMPILE) -Og -c $< -o $@
