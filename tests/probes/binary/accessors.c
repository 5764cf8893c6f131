// Functions in the style of the server's accessors, for comparing the interpreter with the CPU.
typedef unsigned long u64;

static const short steps[] = {3, -7, 120, -32768, 0, 19, 255, -1};

u64 compare(u64 a, u64 b)
{
	int x = a, y = b;

	return (a < b) | ((long)a <= (long)b) << 1 | (x > y) << 2 |
	       ((unsigned)x >= (unsigned)y) << 3 | ((char)a == (char)b) << 4 |
	       (x < 0 && y != 5) << 5;
}

u64 choose(u64 a, u64 b)
{
	switch ((unsigned short)a & 15) {
	case 0:
		return b + 1;
	case 1:
		return -b;
	case 2:
		return (signed char)b;
	case 3:
		return (int)b >> 3;
	case 4:
		return b >> 9 & 0xFFF;
	case 5:
		return (long)(int)b * 880;
	case 6:
		return steps[b & 7];
	case 7:
		return (long)a > (long)b ? a : b;
	case 9:
		return ~a ^ b << (a >> 4 & 63);
	default:
		return 0x0100000A00;
	}
}

__attribute__((noinline)) static unsigned mix(unsigned a, unsigned b)
{
	a -= b;
	a ^= b << 4 | b >> 28;
	return a + 0x9E3779B9;
}

u64 hash(u64 a, u64 b)
{
	for (int round = 0; round < (int)(b & 7); round++)
		a = mix(a, b + round);
	return a;
}

u64 spin(u64 a, u64 b)
{
	for (volatile u64 forever = 1; forever;)
		a += b;
	return a;
}

u64 fetch(u64 a, u64 b)
{
	*(volatile int *)a += b;
	return *(volatile int *)a;
}

u64 halve(u64 a, u64 b)
{
	return (long)((long)a * 0.5) + b;
}
