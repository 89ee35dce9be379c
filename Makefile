# make                      builds the install tree in target/stage
# make install PREFIX=DIR   copies that tree, which may be moved afterwards
# make run                  runs a heat simulation on 4 ranks
# make test                 runs the tests
# make bench                times Ferry beside other MPI libraries, and redraws docs/plots
# make dist                 packs a wheel and an archive for glibc 2.28 in target/dist
#
# PROFILE=quick builds far sooner and runs slower. It leaves out the libraries for MPICH's and Open MPI's programs,
# unless ABIS="standard mpich open_mpi".
# RUST_TARGET=TRIPLE CC=COMPILER builds for another processor.

PROFILE ?= release
PREFIX ?= /usr/local
ABIS ?= standard $(if $(filter quick,$(PROFILE)),,mpich open_mpi)
CARGO ?= cargo

STAGE := target/stage
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(RUST_TARGET:%=%/)$(PROFILE)
CARGO_FLAGS := --profile $(PROFILE) $(RUST_TARGET:%=--target %)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
GENERATE := $(CARGO) run -q -p ferry-generator --
LOOM_TEST := RUSTFLAGS="--cfg loom" $(CARGO) test -p ferry-transport -p ferry-collective --lib loom --target-dir target/loom
LAUNCHER_NAMES := mpiexec mpirun mpicc mpicxx mpic++ mpiCC mpifort mpif90 mpif77

# After fat LTO the commands are one object, which `make dist` links again instead of compiling them again.
KEEP_OBJECT := $(if $(filter release,$(PROFILE)),--emit=obj=$(BUILT)/ferry.o)

ENGINE := libferry_engine.so.1
SHARED = $(CC) -shared -Wl,-z,defs,-z,now,-z,nodelete,-z,noexecstack $(LDFLAGS)

# $(call front,ABI,LIBRARY). An ABI's further symbols are in fronts/ABI.c, if it has any.
front = $(call generate,front $(1),$(BUILT)/fronts/$(1).c) && \
	$(call library,$(2),-Xlinker --version-script=fronts/exports.map -Ifronts $(BUILT)/fronts/$(1).c \
		$(STAGE)/lib/$(ENGINE) -lpthread)

# Keeps the old file and its date when nothing changed, so that what depends on it is not rebuilt. Never overwrites
# in place, which would crash a running program.
settle = if cmp -s $(1).new $(1); then rm $(1).new; else mv $(1).new $(1); fi

# $(call generate,WHAT,FILE)
generate = mkdir -p $(dir $(2)) && $(GENERATE) $(1) > $(2).new && $(call settle,$(2))

# $(call fortran,ABI,LIBRARY,C LIBRARY)
fortran = $(call generate,functions $(1),$(BUILT)/fortran/$(1)/functions.h) && \
	$(call generate,mpi $(1),$(BUILT)/fortran/$(1)/mpi.c) && $(call generate,pmpi $(1),$(BUILT)/fortran/$(1)/pmpi.c) && \
	MAKEFLAGS= $(MAKE) -s -j2 -f fortran/library.mk CC='$(CC)' LDFLAGS='$(LDFLAGS)' ABI=$(1) OUT=$(BUILT)/fortran/$(1) \
		LIBRARY=$(STAGE)/lib/$(2) LIBRARIES='$(STAGE)/lib/$(3) $(STAGE)/lib/$(ENGINE)'

# $(call library,NAME,INPUTS)
library = $(SHARED) -O2 -Wall -fPIC -o $(STAGE)/lib/$(1).new -Wl,-soname,$(1),-rpath,'$$ORIGIN' $(2) && \
	$(call settle,$(STAGE)/lib/$(1))

.PHONY: stage libraries engine standard-abi mpich-abi open_mpi-abi commands install run test test-programs bench clean
.PHONY: standard-fortran mpich-fortran open_mpi-fortran shared-files dist relinked
.NOTPARALLEL:

stage: libraries commands shared-files

libraries: $(ABIS:%=%-abi) $(ABIS:%=%-fortran)

# Linked from the static library, so that `make dist` can link it again for an older glibc.
engine:
	$(CARGO) build $(CARGO_FLAGS) -p ferry-capi
	@mkdir -p $(STAGE)/lib
	@$(SHARED) -o $(STAGE)/lib/$(ENGINE).new -Wl,-soname,$(ENGINE),--version-script=crates/capi/link/exports.map \
		-Wl,-Bsymbolic,--gc-sections,--strip-debug -Wl,--whole-archive $(BUILT)/libferry_capi.a -Wl,--no-whole-archive \
		-Wl,--as-needed -lgcc_s -lpthread -lm -ldl -lrt -lutil
	@$(call settle,$(STAGE)/lib/$(ENGINE))

mpich-abi: engine
	@$(call front,mpich,libmpi.so.12)
	@ln -sf libmpi.so.12 $(STAGE)/lib/libmpich.so.12

open_mpi-abi: engine
	@$(call front,open_mpi,libmpi.so.40)
	@$(call generate,functions open_mpi,$(BUILT)/fortran/open_mpi/functions.h)
	@$(call library,libmpi_cxx.so.40,-Xlinker --version-script=fronts/libmpi_cxx.map -DOPEN_MPI_ABI -Ifortran/library \
		-I$(BUILT)/fortran/open_mpi fronts/libmpi_cxx.c $(STAGE)/lib/libmpi.so.40 $(STAGE)/lib/$(ENGINE))

standard-abi: engine
	@mkdir -p $(STAGE)/include $(STAGE)/lib/pkgconfig
	@$(call front,standard,libmpi_abi.so.1)
	@ln -sf libmpi_abi.so.1 $(STAGE)/lib/libmpi_abi.so
	@$(GENERATE) header > $(STAGE)/include/mpi.h.new
	@$(call settle,$(STAGE)/include/mpi.h)
	@cp fronts/mpi-ext.h $(STAGE)/include
	@sed 's/@VERSION@/$(VERSION)/' crates/capi/link/ferry.pc.in > $(STAGE)/lib/pkgconfig/ferry.pc
	@for name in mpi mpi-c mpi-cxx; do ln -sf ferry.pc $(STAGE)/lib/pkgconfig/$$name.pc; done

$(STAGE)/lib/libferry_redirect.so: $(wildcard redirect/*)
	@mkdir -p $(@D)
	$(CC) -O2 -Wall -Wextra -shared -fPIC -ffreestanding -fno-stack-protector -fvisibility=hidden -nostdlib \
		-Wl,-z,defs,-z,noexecstack,-z,noseparate-code,-z,norelro -s redirect/*.c -o $@.new
	@mv $@.new $@

commands: $(STAGE)/lib/libferry_redirect.so
	$(CARGO) rustc $(CARGO_FLAGS) -p ferry-cli --bin ferry -- $(KEEP_OBJECT)
	@mkdir -p $(STAGE)/bin
	@cp $(BUILT)/ferry $(STAGE)/bin/ferry.new
	@$(call settle,$(STAGE)/bin/ferry)
	@for name in $(LAUNCHER_NAMES); do ln -sf ferry $(STAGE)/bin/$$name; done

# The manual pages, and the environment module. A command for another processor cannot run here.
shared-files: commands
	@mkdir -p $(STAGE)/share/man/man1 $(STAGE)/share/modulefiles/ferry
	@for name in ferry $(LAUNCHER_NAMES); do \
		$(if $(RUST_TARGET),$(CARGO) run -q -p ferry-cli --bin ferry --,$(BUILT)/ferry) --manual $$name \
			> $(STAGE)/share/man/man1/$$name.1 || exit; \
	done
	@cp packaging/modulefile $(STAGE)/share/modulefiles/ferry/$(VERSION)

standard-fortran: standard-abi
	@$(call fortran,standard,libferry_fortran.so.1,libmpi_abi.so.1)
	@ln -sf libferry_fortran.so.1 $(STAGE)/lib/libferry_fortran.so
	@sed 's/-lmpi_abi/-lferry_fortran & -Wl,-u,mpipriv1_/' $(STAGE)/lib/pkgconfig/ferry.pc > $(STAGE)/lib/pkgconfig/mpi-fort.pc
	@$(call generate,mpif standard,$(STAGE)/include/mpif.h)
	@$(call generate,mpif-ext,$(STAGE)/include/mpif-ext.h)
	@$(foreach form,plain checked,$(call generate,mpif-$(form),$(STAGE)/include/ferry/$(form)/mpif.h) &&) true
	@$(call generate,modules,$(STAGE)/include/ferry_modules.F90)

mpich-fortran: mpich-abi
	@$(call fortran,mpich,libmpifort.so.12,libmpi.so.12)
	@ln -sf libmpifort.so.12 $(STAGE)/lib/libmpichfort.so.12

# The first library has all three bindings. The other two are empty, and lead to it.
open_mpi-fortran: open_mpi-abi
	@$(call fortran,open_mpi,libmpi_mpifh.so.40,libmpi.so.40)
	@$(foreach name,usempi_ignore_tkr usempif08,$(call library,libmpi_$(name).so.40, \
		-nostdlib -Xlinker --no-as-needed $(STAGE)/lib/libmpi_mpifh.so.40) &&) true

dist:
	packaging/dist $(VERSION)

# The engine's static library supplies the reduction kernels that are written in C.
relinked: stage
	$(CC) -pie -o $(STAGE)/bin/ferry -Wl,--gc-sections,--strip-debug,--as-needed,-z,relro,-z,now,-z,noexecstack \
		$(LDFLAGS) $(BUILT)/ferry.o $(BUILT)/libferry_capi.a -lgcc_s -lpthread -lm -ldl -lrt -lutil

install: stage
	mkdir -p "$(DESTDIR)$(PREFIX)"
	cp -RP --remove-destination $(STAGE)/. "$(DESTDIR)$(PREFIX)"

run: standard-abi commands
	$(STAGE)/bin/mpicc -O2 examples/heat.c -o target/heat -lm
	$(STAGE)/bin/mpiexec -n 4 target/heat target/heat.bmp

test: stage
	$(CARGO) test --workspace --no-fail-fast
	$(LOOM_TEST)

test-programs:
	$(CARGO) test -q --workspace --no-run
	$(LOOM_TEST) -q --no-run

bench: stage
	bench/all $(STAGE)

clean:
	$(CARGO) clean
