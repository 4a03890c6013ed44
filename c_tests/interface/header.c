/* Compiled as C99 and as C++11: the header stands alone, can be included twice, and gives its functions C linkage. */
#include <autocast.h>

#include <autocast.h>

int main(void) { return ac_autocast_enter(AC_BF16) != AC_OK || ac_autocast_dtype() != AC_BF16; }
