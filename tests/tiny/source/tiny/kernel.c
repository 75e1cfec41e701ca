long kernel(void) { return 1; }
