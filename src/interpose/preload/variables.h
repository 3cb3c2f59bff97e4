/* A library that loads the driver at run time may keep each function in an exported variable of the same name. The
 * loader binds references to such a variable to this library's function, whose code the library would then overwrite.
 */
#pragma once

/* Rebinds those references in the modules that were loaded since the last call. */
void vram_rebind_variables(void);
