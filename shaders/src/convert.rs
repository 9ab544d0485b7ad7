//! Elements to numbers and back. WGSL has no narrow types to rely on, and leaves the rounding of
//! its own conversions open, so both ways go through the bits.

use anygemm_core::DType;
use anygemm_core::internal::types::Minifloat;

use crate::code::{Code, component, wgsl};

/// The type of `bytes` of raw data, or of a word that holds fewer in its low bits.
pub(crate) fn raw_type(bytes: u32) -> String {
    if bytes <= 4 { "u32".into() } else { format!("vec{}<u32>", bytes / 4) }
}

/// A variable of a [`raw_type`], which holds elements of `dtype`.
pub(crate) struct Raw {
    pub name: String,
    pub bytes: u32,
    pub dtype: DType,
}

impl Raw {
    /// The word in which element `lane` starts.
    pub fn word(&self, lane: u32) -> String {
        match self.bytes {
            ..=4 => self.name.clone(),
            _ => format!("{}.{}", self.name, component(lane * self.dtype.size() / 4)),
        }
    }

    /// The two words from the one in which element `lane` starts.
    pub fn two_words(&self, lane: u32) -> String {
        let first = lane * self.dtype.size() / 4;
        format!("{}.{}{}", self.name, component(first), component(first + 1))
    }

    /// The encoding of element `lane`, which is at most a word.
    pub fn bits(&self, lane: u32) -> String {
        format!(
            "extractBits({}, {}u, {}u)",
            self.word(lane),
            self.shift(lane),
            8 * self.dtype.size()
        )
    }

    /// The value of element `lane`, in a type that holds it.
    pub fn value(&self, code: &Code, lane: u32, to: DType) -> String {
        let (word, shift) = (self.word(lane), self.shift(lane));
        let byte = format!("extractBits(bitcast<i32>({word}), {shift}u, 8u)");
        let (value, dtype) = match self.dtype {
            DType::F64 => (format!("f64_from_words({})", self.two_words(lane)), DType::F64),
            DType::F32 | DType::I32 => (format!("bitcast<{}>({word})", self.dtype), self.dtype),
            DType::Bf16 if shift == 0 => (format!("bitcast<f32>({word} << 16u)"), DType::F32),
            DType::Bf16 => (format!("bitcast<f32>({word} & 0xffff0000u)"), DType::F32),
            DType::I8 => (byte, DType::I32),
            _ if !code.dialect.class.unpacks(self.dtype) => (self.exact(code, lane), DType::F32),
            DType::F16 => {
                (format!("unpack2x16float({word}).{}", component(shift / 16)), DType::F32)
            }
            // E5M2 is the upper half of an f16.
            DType::Bf8 => (format!("unpack2x16float(u32({byte}) << 8u).x"), DType::F32),
            _ => (format!("{}({byte})", code.call(Widening::UnpackedFp8)), DType::F32),
        };
        if dtype == to { value } else { format!("{to}({value})") }
    }

    /// Element `lane` as an f32, even on a device that flushes subnormals. The scales of real weights
    /// are often subnormal in f16.
    pub fn exact(&self, code: &Code, lane: u32) -> String {
        if !matches!(self.dtype, DType::F16 | DType::Fp8 | DType::Bf8) {
            return self.value(code, lane, DType::F32);
        }
        let widen = code.call(Widening::Exact(self.dtype));
        match self.shift(lane) {
            0 => format!("{widen}({})", self.word(lane)),
            shift => format!("{widen}({} >> {shift}u)", self.word(lane)),
        }
    }

    /// The bit of its word at which element `lane` starts.
    const fn shift(&self, lane: u32) -> u32 {
        lane * 8 * self.dtype.size() % 32
    }
}

/// A function from a narrow float to an f32. A module declares those that it calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Widening {
    /// From the low bits of a word, through no subnormal.
    Exact(DType),
    /// From a signed byte, by way of f16.
    UnpackedFp8,
}

impl Widening {
    pub fn name(self) -> String {
        match self {
            Self::Exact(dtype) => format!("widen_{dtype}"),
            Self::UnpackedFp8 => "unpack_fp8".into(),
        }
    }

    pub fn declare(self, code: &Code) {
        let name = self.name();
        let Self::Exact(dtype) = self else {
            return wgsl!(
                code,
                "
                // E4M3 is an f16 without the exponent's top bit. Only its NaN carries into that bit.
                fn {name}(byte: i32) -> f32 {{
                    let bits = (u32(byte) << 7u) & 0xbf80u;
                    return unpack2x16float(bits | ((bits + 0x80u) & 0x4000u)).x * 256.0;
                }}"
            );
        };
        let format = Minifloat::of(dtype).expect("only narrow floats are widened");
        let (shift, bias) = (23 - format.mantissa_bits, format.bias());
        wgsl!(
            code,
            "
            // A subnormal is first read with a leading 1. Doubling it, less the least normal, removes that.
            fn {name}(code: u32) -> f32 {{
                let fields = (code & {:#x}u) << {shift}u;
                let normal = bitcast<f32>(fields + {:#x}u);
                let finite = bitcast<u32>(min(normal, fma(normal, 2.0, -0x1p-{})));
                let magnitude = select(finite, fields | 0x7f800000u, fields > {:#x}u);
                return bitcast<f32>(magnitude | ((code << {}u) & 0x80000000u));
            }}",
            format.nan(),
            (127 - bias) << 23,
            bias - 1,
            format.largest << shift,
            32 - 8 * dtype.size()
        );
    }
}

/// Declares `encode`, which rounds a run of `from` once, to the encodings of `to`. An f64 output
/// needs none.
pub(crate) fn declare_encode(code: &Code, from: DType, to: DType) {
    wgsl!(code, "\n// Rounds to {to}: to nearest, and ties to even.");
    code.block(format!("fn encode(value: vec4<{from}>) -> vec4<u32>"), || {
        match Minifloat::of(to) {
            Some(format) => {
                bits_as_f32(code, from);
                minifloat(code, format);
            }
            None if to.is_integer() && from != to => integer(code, from, to),
            None if from == to => code.lines("return bitcast<vec4<u32>>(value);"),
            None => code.lines("return bitcast<vec4<u32>>(vec4<f32>(value));"),
        }
    });
}

/// Binds `bits`. An f64 is rounded to odd on the way, so that rounding again is as good as once.
///
/// The f32 is widened again from its fields, because Mesa folds `f64(f32(value))` to `value`.
fn bits_as_f32(code: &Code, from: DType) {
    if from == DType::F32 {
        return code.lines("let bits = bitcast<vec4<u32>>(value);");
    }
    code.lines(
        "let nearest = bitcast<vec4<u32>>(vec4<f32>(value));
        let exponent = extractBits(nearest, 23u, 8u);
        let significand = extractBits(nearest, 0u, 23u) | (min(exponent, vec4(1u)) << vec4(23u));
        let widened = ldexp(vec4<f64>(significand), vec4<i32>(max(exponent, vec4(1u))) - 150);
        let to_odd = (nearest - vec4<u32>(widened > abs(value))) | vec4<u32>(widened != abs(value));
        let bits = select(to_odd, nearest, exponent == vec4(0xffu));",
    );
}

/// Declares `f64_from_words` and `f64_to_words`. naga has no `bitcast` that does either.
pub(crate) fn declare_f64(code: &Code) {
    code.lines(
        "
        fn f64_from_words(words: vec2<u32>) -> f64 {
            let exponent = extractBits(words.y, 20u, 11u);
            let upper = extractBits(words.y, 0u, 20u);
            let significand = f64(upper | (min(exponent, 1u) << 20u)) + f64(words.x) * 0x1p-32;
            var magnitude = ldexp(significand * 0x1p-20, i32(max(exponent, 1u)) - 1023);
            if exponent == 0x7ffu {
                magnitude = f64(bitcast<f32>(0x7f800000u | (min(upper | words.x, 1u) << 22u)));
            }
            return select(magnitude, -magnitude, words.y >= 0x80000000u);
        }

        fn f64_to_words(value: f64) -> vec2<u32> {
            let single = bitcast<u32>(f32(value));
            let sign = single & 0x80000000u;
            if single - sign > 0x7f800000u { return vec2(0u, 0x7ff80000u); }
            if abs(value) > 0x1.fffffffffffffp1023 { return vec2(0u, sign | 0x7ff00000u); }
            // The magnitude stays scaled * 2^(exponent - 1022), while scaled comes down below 2.
            var scaled = abs(value);
            var exponent = 1022;
            if scaled < 1.0 { scaled *= 0x1p1022; exponent = 0; }
            for (var step = 512; step > 0; step /= 2) {
                let less = ldexp(scaled, -step);
                if less >= 1.0 { scaled = less; exponent += step; }
            }
            // The leading bit of a normal number adds one to the exponent.
            let significand = scaled * 0x1p20;
            let upper = (u32(exponent) << 20u) + u32(significand);
            return vec2(u32(fract(significand) * 0x1p32), sign | upper);
        }",
    );
}

fn minifloat(code: &Code, format: Minifloat) {
    let dropped = 23 - format.mantissa_bits;
    let (below_half, rebias) = ((1_u32 << (dropped - 1)) - 1, (127 - format.bias()) << 23);
    wgsl!(
        code,
        "let magnitude = bits & vec4(0x7fffffffu);
        let odd = (magnitude >> vec4({dropped}u)) & vec4(1u);
        var code = (magnitude + {below_half:#x}u + odd - {rebias:#x}u) >> vec4({dropped}u);"
    );
    if rebias > 0 {
        let per_step = 1_u32 << (format.bias() - 1 + format.mantissa_bits);
        wgsl!(
            code,
            "let subnormal = vec4<u32>(round(bitcast<vec4<f32>>(magnitude) * {per_step}.0));
            code = select(code, subnormal, magnitude < vec4({:#x}u));",
            rebias + (1 << 23)
        );
    }
    wgsl!(
        code,
        "code = min(code, vec4({:#x}u)) | ((bits >> vec4(31u)) * {:#x}u);
        return select(code, vec4({:#x}u), magnitude > vec4(0x7f800000u));",
        format.overflow(),
        format.sign_bit(),
        format.nan()
    );
}

/// Saturates, and makes NaN zero. It spells out `round`, whose f64 form gets ties wrong in Mesa 22.
fn integer(code: &Code, from: DType, to: DType) {
    let (limit, mask) = (1_u64 << (8 * to.size() - 1), u32::MAX >> (32 - 8 * to.size()));
    wgsl!(
        code,
        "let below = floor(value);
        let odd = floor(below * 0.5) != below * 0.5;
        let up = (value - below > vec4(0.5)) | ((value - below == vec4(0.5)) & odd);
        let whole = select(below, below + 1.0, up);
        let limit = vec4<{from}>({limit}.0);
        var code = bitcast<vec4<u32>>(vec4<i32>(whole)) & vec4({mask:#x}u);
        code = select(code, vec4({:#x}u), whole >= limit);
        code = select(code, vec4({limit:#x}u), whole <= -limit);
        let magnitude = bitcast<vec4<u32>>(vec4<f32>(value)) & vec4(0x7fffffffu);
        return select(code, vec4(0u), magnitude > vec4(0x7f800000u));",
        limit - 1
    );
}
