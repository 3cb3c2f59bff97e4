#pragma once

/* "sim::halo" for "void sim::halo<float, 3>(int) const": a C++ name without its return type, template arguments,
 * parameters and qualifiers. Other languages' names are unchanged. The result is interned. */
const char *shorten_function_name(const char *function);
