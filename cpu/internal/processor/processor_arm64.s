#include "textflag.h"

// func Relax()
TEXT ·Relax(SB), NOSPLIT, $0-0
	// YIELD does nothing on a core with one thread.
	ISB $15
	RET
