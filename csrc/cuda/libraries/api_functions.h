// The members of a library's Api, from a macro that gives X(name, type) for each function.
#pragma once

#include <type_traits>

#define MYDEV_API_FUNCTIONS(FOR_EACH) \
  FOR_EACH(MYDEV_INTERNAL_API_MEMBER) \
  void ForEachFunction(const auto& visit) { FOR_EACH(MYDEV_INTERNAL_API_VISIT) }

#define MYDEV_INTERNAL_API_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
#define MYDEV_INTERNAL_API_VISIT(name, ...) visit(#name, name);
