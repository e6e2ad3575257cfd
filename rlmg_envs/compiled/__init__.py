"""What every kernel is built from: decorators, SIMD lanes, random numbers and threads."""
