// Types, conversions and memory.

#define DEVICE __attribute__((device, always_inline)) inline
#define UNROLL _Pragma("unroll")

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

// A float that the compiler has no type for. `LARGEST` is the code of the largest finite value.
template <class Bits, u32 EXPONENT, u32 MANTISSA, u32 LARGEST, u32 OVERFLOW_CODE>
struct Minifloat {
    Bits bits;
};

template <class T, u32 N>
struct Array {
    T at[N];
    DEVICE T& operator[](u32 index) { return at[index]; }
    DEVICE const T& operator[](u32 index) const { return at[index]; }
};
typedef Array<u32, 2> Pair;

template <class T, u32 N>
struct VectorOf {
    typedef T Type __attribute__((ext_vector_type(N)));
};
template <class T, u32 N>
using Vector = typename VectorOf<T, N>::Type;

template <class X, class Y>
constexpr bool SAME = __is_same(X, Y);

template <class To, class From>
DEVICE To cast(const From& from) { return __builtin_bit_cast(To, from); }

DEVICE u32 min(u32 x, u32 y) { return x < y ? x : y; }
DEVICE u32 select(u32 otherwise, u32 then, bool condition) { return condition ? then : otherwise; }
DEVICE u32 thread() { return __builtin_amdgcn_workitem_id_x(); }

// Every access is one aligned instruction, of up to 16 bytes.
template <u32 BYTES> struct RawOf { typedef u32 Type __attribute__((ext_vector_type(BYTES / 4))); };
template <> struct RawOf<1> { typedef u8 Type; };
template <> struct RawOf<2> { typedef u16 Type; };
template <> struct RawOf<4> { typedef u32 Type; };
template <u32 BYTES>
using Raw = typename RawOf<BYTES>::Type;

template <class T>
DEVICE T load(const char* from) {
    typedef Raw<sizeof(T)> Bits __attribute__((may_alias));
    const Bits bits = *(const Bits*)from;
    return __builtin_bit_cast(T, bits);
}

template <class T>
DEVICE void store(char* to, const T& value) {
    typedef Raw<sizeof(T)> Bits __attribute__((may_alias));
    *(Bits*)to = __builtin_bit_cast(Bits, value);
}

// Keeps the compiler from moving anything past this place.
#define PIN __builtin_amdgcn_sched_barrier(0)

// The same word, but the compiler knows nothing of where it came from. It takes no instruction.
template <class T>
DEVICE T opaque(T word) {
#ifdef __AMDGCN__
    asm("" : "+v"(word));
#endif
    return word;
}

// Threads pass data only through shared memory. On RDNA, a fence on all memory would also wait for every
// load in flight, but older compilers have no other.
#if __clang_major__ >= 20
#define FENCE(order) __builtin_amdgcn_fence(order, "workgroup", "local")
#else
#define FENCE(order) __builtin_amdgcn_fence(order, "workgroup")
#endif

DEVICE void barrier() {
    FENCE(__ATOMIC_RELEASE);
    __builtin_amdgcn_s_barrier();
    FENCE(__ATOMIC_ACQUIRE);
}

// x·y + z. Floats round once, and integers wrap.
DEVICE f32 mad(f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }
DEVICE f64 mad(f64 x, f64 y, f64 z) { return __builtin_fma(x, y, z); }
DEVICE i32 mad(i32 x, i32 y, i32 z) { return u32(x) * u32(y) + u32(z); }

// An element as a type that has arithmetic, exactly.
template <class T>
DEVICE T widen(T x) { return x; }
DEVICE i32 widen(i8 x) { return x; }
DEVICE f32 widen(f16 x) { return x; }

template <class Bits, u32 E, u32 M, u32 LARGEST, u32 O>
DEVICE f32 widen(Minifloat<Bits, E, M, LARGEST, O> x) {
    if constexpr (E == 8) {
        return cast<f32>(u32(x.bits) << 16);
    } else {
        // In an f16's place the bits are too small by a power of two, subnormals included.
        const u32 code = x.bits & 0x7fu;
        const f32 half = cast<f16>(u16((x.bits & 0x80u) << 8 | code << (10 - M)));
        return E < 5 && code > LARGEST ? __builtin_nanf("") : half * (1 << (16 - (1 << (E - 1))));
    }
}

// An f32 that rounds to any narrower format as x does: it is odd unless it is exact.
DEVICE f32 to_odd(f32 x) { return x; }
DEVICE f32 to_odd(f64 x) {
    const f32 near = f32(x);
    const u32 truncated = cast<u32>(near) - (__builtin_fabs(f64(near)) > __builtin_fabs(x));
    return f64(near) == x || x != x ? near : cast<f32>(truncated | 1);
}

// Rounds once, to nearest even. The integers and the 8-bit floats saturate.
template <class From>
DEVICE void narrow(From x, f64& to) { to = x; }
template <class From>
DEVICE void narrow(From x, f32& to) { to = f32(x); }
template <class From>
DEVICE void narrow(From x, f16& to) { to = f16(to_odd(x)); }

template <class From>
DEVICE void narrow(From x, i32& to) {
    const From whole = SAME<From, f32> ? From(__builtin_rintf(x)) : From(__builtin_rint(x));
    to = x != x ? 0 : whole >= From(0x1p31) ? 0x7fffffff : whole < From(-0x1p31) ? ~0x7fffffff : i32(whole);
}
DEVICE void narrow(i32 x, i32& to) { to = x; }

template <class From>
DEVICE void narrow(From x, i8& to) {
    i32 whole;
    narrow(x, whole);
    to = whole < -128 ? -128 : whole > 127 ? 127 : whole;
}

template <class From, class Bits, u32 E, u32 M, u32 L, u32 OVERFLOW_CODE>
DEVICE void narrow(From x, Minifloat<Bits, E, M, L, OVERFLOW_CODE>& to) {
    constexpr u32 BIAS = (1 << (E - 1)) - 1, DROPPED = 23 - M, SIGN = 1 << (E + M);
    const u32 bits = cast<u32>(to_odd(x)), magnitude = bits & 0x7fffffff;
    const u32 rebiased = magnitude - ((127 - BIAS) << 23);
    // Just under a half, and one more if the bits that are kept are odd: ties go to even.
    u32 code = (rebiased + (1 << (DROPPED - 1)) - 1 + (rebiased >> DROPPED & 1)) >> DROPPED;
    if constexpr (E < 8) {
        const f32 steps = cast<f32>(magnitude) * (1 << (BIAS + M - 1));
        if (magnitude < (128 - BIAS) << 23) code = u32(__builtin_rintf(steps));
    }
    to.bits = select(min(code, OVERFLOW_CODE) | (bits >> 31) * SIGN, SIGN - 1, x != x);
}

template <class To, class From>
DEVICE To convert(From x) {
    if constexpr (SAME<To, From>) {
        return x;
    } else {
        To to;
        narrow(widen(x), to);
        return to;
    }
}

// The address of a matrix's first element, or null if it isn't to be read, and its strides in bytes.
struct Matrix {
    char* address;
    i64 row_stride, col_stride, outer_stride, inner_stride;
    u32 repeat, last[2];
};

// A tile of D: its product's place in the batch, its first element, and where its product ends.
struct Site {
    Pair batch, origin, end;
    bool exists;
    // Whether it is of a pair whose route names no expert.
    bool is_void;
};
