/* The symbol tables of a loaded program or library. */
#pragma once

#include <link.h>

typedef void SymbolVisitor(const char *name, const ElfW(Sym) *symbol, void *context);

/* Visits the symbols that the object exports or imports. `dynamic` is its dynamic section. */
void visit_dynamic_symbols(ElfW(Addr) base, const ElfW(Dyn) *dynamic, SymbolVisitor *visit, void *context);

/* Visits the full symbol table of the file that is mapped at the address, unless it is stripped or cannot be read. */
void visit_file_symbols(ElfW(Addr) address, SymbolVisitor *visit, void *context);
