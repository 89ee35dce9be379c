# Builds one ABI's Fortran library. It is C, so this needs no Fortran compiler. The main Makefile runs it with:
#
#   ABI        standard or mpich
#   OUT        the folder that holds the generated sources, and gets the objects
#   LIBRARY    the library to make
#   C_LIBRARY  the library that it calls, which is beside it

SOURCES := $(wildcard fortran/library/*.c)
OBJECTS := $(OUT)/mpi.o $(OUT)/pmpi.o $(SOURCES:fortran/library/%.c=$(OUT)/%.o)
HEADERS := $(wildcard fortran/library/*.h) $(OUT)/functions.h fortran/library.mk
COMPILE = $(CC) -std=gnu11 -Wall -fPIC -fno-plt -DMPICH_ABI=$(if $(filter mpich,$(ABI)),1,0) -I$(OUT) -Ifortran/library

$(LIBRARY): $(OBJECTS) fortran/library/exports.map
	$(CC) -shared -o $@.new -Wl,-soname,$(@F),--version-script=fortran/library/exports.map,-rpath,'$$ORIGIN' \
		-Wl,-z,defs,-z,nodelete,-z,noexecstack $(LDFLAGS) $(OBJECTS) $(C_LIBRARY) -lpthread
	mv $@.new $@

$(OUT)/%.o: fortran/library/%.c $(HEADERS)
	$(COMPILE) -O2 -c $< -o $@

# A thousand functions of a few calls each, which a higher level only makes slower to compile.
$(OUT)/%.o: $(OUT)/%.c $(HEADERS)
	$(COMPILE) -Og -c $< -o $@
