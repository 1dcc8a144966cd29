# Reads the toolkit's headers in HEADERS, and writes OUTPUT: a weak definition of every entry point, which any that
# the simulator has replaces, and the table of their versions.
file(READ ${HEADERS}/cuda.h header)
string(REGEX MATCHALL "CUDAAPI[ \r\n]+cu[A-Za-z0-9_]+|#define +cu[A-Za-z0-9_]+ +cu[A-Za-z0-9_]+" symbols "${header}")
list(TRANSFORM symbols REPLACE "^.*[ \r\n]" "")
# Programs that are compiled for the per-thread default stream link against other names.
foreach(kind PTDS PTSZ)
  string(REGEX MATCHALL "__CUDA_API_${kind}\\(cu[A-Za-z0-9_]+" renamed "${header}")
  list(TRANSFORM renamed REPLACE "^.*\\(" "")
  list(APPEND symbols ${renamed})
  string(TOLOWER _${kind} suffix)
  list(TRANSFORM renamed APPEND ${suffix})
  list(APPEND symbols ${renamed})
endforeach()
list(REMOVE_DUPLICATES symbols)
set(definitions "")
foreach(symbol IN LISTS symbols)
  set(is_declared_${symbol} TRUE)
  string(APPEND definitions "MYDEV_MISSING(${symbol})\n")
endforeach()

# Each version of an entry point has a type, and the nth is the symbol that ends in _vn.
file(READ ${HEADERS}/cudaTypedefs.h header)
string(REGEX MATCHALL "\\*PFN_cu[A-Za-z0-9]+_v[0-9]+(_pt..)?\\)" types "${header}")
list(TRANSFORM types REPLACE "^\\*PFN_(.*_v[0-9]+).*$" "\\1")
list(REMOVE_DUPLICATES types)
list(SORT types COMPARE NATURAL)
set(versions "")
set(previous "")
foreach(type IN LISTS types)
  string(REGEX MATCH "^(.*)_v(.*)$" type ${type})
  set(name ${CMAKE_MATCH_1})
  set(since ${CMAKE_MATCH_2})
  if(name STREQUAL previous)
    math(EXPR revision "${revision} + 1")
    set(symbol ${name}_v${revision})
  else()
    set(revision 1)
    set(symbol ${name})
  endif()
  set(previous ${name})
  if(is_declared_${symbol})
    string(APPEND versions "{\"${name}\", ${since}, ${symbol}},\n")
  endif()
endforeach()

file(WRITE ${OUTPUT} "#include \"csrc/sim/driver/entry_points.h\"
#define MYDEV_MISSING(symbol) \\
  extern \"C\" [[gnu::weak, gnu::visibility(\"default\")]] int symbol() { return mydev::sim::NotSupported(#symbol); }
${definitions}
std::span<const mydev::sim::EntryPoint> mydev::sim::EntryPoints() {
static constexpr EntryPoint kAll[] = {
${versions}};
return kAll;
}
")
