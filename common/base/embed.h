/* Builds a file into the executable. CMakeLists.txt must list it among the object's dependencies.
 */
#pragma once

#include "common/base/util.h"

/* clang-format off */
#define EMBED(name, path) \
	__asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n" #name "_end:\n.popsection"); \
	extern const char name[] __attribute__((visibility("hidden"))); /* NOLINT(bugprone-macro-parentheses) */ \
	extern const char name##_end[] __attribute__((visibility("hidden")))
/* clang-format on */

#define EMBEDDED(name)                                                                             \
	((struct slice){ (const uint8_t *)(name), (uintptr_t)name##_end - (uintptr_t)(name) })
