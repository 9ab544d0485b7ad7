//! The names of types and formats.

#[path = "../../tests/damage/mod.rs"]
mod damage;

use anygemm_core::WeightFormat;
use anygemm_core::internal::arrays::Stored;

#[test]
fn a_damaged_name_is_refused_or_prints_as_the_same_format() {
    let names = ["int4-g48-zeros-f32", "int8-column", "q4_k", "bf16"];
    damage::fuzz(&names.map(Vec::from), 10_000, |name| {
        let parsed = String::from_utf8_lossy(name).parse::<Stored>();
        parsed.inspect(|it| assert_eq!(it.to_string().parse(), Ok(*it))).is_ok()
    });
}

#[test]
fn formats_parse_from_their_names() {
    for name in ["bf16", "sparse", "q6_k", "q4_0", "int4", "int8-column", "int4-g48-zeros-f32"] {
        assert_eq!(name.parse::<Stored>().unwrap().to_string(), name);
    }
    assert_eq!("int4".parse(), Ok(Stored::Packed(WeightFormat::grouped(4, 128).unwrap())));
    for name in ["", "int", "int3", "int4-g", "int4-g17", "int4-", "int4-i8", "q9_k"] {
        assert!(name.parse::<Stored>().is_err(), "{name}");
    }
}
