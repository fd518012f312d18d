/* The floor, over TCP. */
#include "floor.h"

int main(void) { serve(listen_on_loopback()); }
