//! What is known of WebGPU's devices by their vendors, beyond what they say of themselves.

use std::ops::RangeInclusive;

use super::Class;

/// Which GPU an adapter is.
#[derive(Debug, Clone, Copy)]
pub enum Identity<'a> {
    /// The PCI numbers, which native APIs give.
    Pci { vendor: u32, device: u32 },
    /// The words of `GPUAdapterInfo`, as Chromium spells them.
    Browser { vendor: &'a str, architecture: &'a str },
}

/// Some or all of a vendor's GPUs.
struct Row {
    /// The vendor's PCI number, and its name in a browser.
    vendor: (u32, &'static str),
    /// The GPUs' PCI numbers.
    devices: &'static [RangeInclusive<u32>],
    /// How the names of their architectures begin.
    architectures: &'static [&'static str],
    class: Option<Class>,
    emulates_matrices: bool,
}

const fn all(vendor: (u32, &'static str), class: Class) -> Row {
    let (devices, architectures): (&[_], &[_]) = (&[0..=u32::MAX], &[""]);
    Row { vendor, devices, architectures, class: Some(class), emulates_matrices: false }
}

const fn emulating(
    vendor: (u32, &'static str),
    devices: &'static [RangeInclusive<u32>],
    architectures: &'static [&'static str],
) -> Row {
    Row { vendor, devices, architectures, class: None, emulates_matrices: true }
}

const AMD: (u32, &str) = (0x1002, "amd");
const INTEL: (u32, &str) = (0x8086, "intel");
const NVIDIA: (u32, &str) = (0x10de, "nvidia");

const ROWS: &[Row] = &[
    // GCN, RDNA 1 and RDNA 2, for which AMD's own drivers list matrices.
    emulating(
        AMD,
        &[
            // Beside a CPU, where the numbers of RDNA 3 lie in between.
            0x1300..=0x1506,
            0x15d8..=0x164e,
            0x1681..=0x1681,
            0x9830..=0x98e4,
            // Cards, but for Instinct's and Navi 33's.
            0x6600..=0x7362,
            0x73a0..=0x73ef,
            0x73ff..=0x73ff,
            0x7420..=0x743f,
        ],
        &["gcn", "rdna-1", "rdna-2"],
    ),
    // Those without XMX. Arrow Lake H has it, and Chromium calls it `xe-lpg` like Meteor Lake.
    // They need no numbers, as naga can't spell any of Intel's shapes.
    emulating(INTEL, &[], &["gen-9", "gen-11", "gen-12lp", "xe-lpg"]),
    // TU117 and TU116: GTX 16, MX450, MX550 and T400 to T2000. A browser calls all of Turing alike.
    emulating(NVIDIA, &[0x1f80..=0x1fff, 0x2180..=0x21ff], &[]),
    // Browsers don't say whether a GPU is discrete, and AMD's names fit both kinds.
    Row { devices: &[], ..all(NVIDIA, Class::Discrete) },
    Row {
        devices: &[],
        architectures: &["gen-12hp", "xe-hpg", "xe-2hpg", "xe-3hpg"],
        ..all(INTEL, Class::Discrete)
    },
    all((0x1010, "img-tec"), Class::Mobile),
    all((0x13b5, "arm"), Class::Mobile),
    all((0x144d, "samsung"), Class::Mobile),
    all((0x14e4, "broadcom"), Class::Mobile),
    all((0x5143, "qualcomm"), Class::Mobile),
    Row {
        devices: &[],
        architectures: &["swiftshader"],
        ..all((0x1ae0, "google"), Class::Software)
    },
    Row { devices: &[], architectures: &["software"], ..all((0x1_0005, "mesa"), Class::Software) },
    Row { devices: &[], architectures: &["warp"], ..all((0x1414, "microsoft"), Class::Software) },
];

impl Identity<'_> {
    fn rows(self) -> impl Iterator<Item = &'static Row> {
        ROWS.iter().filter(move |row| match self {
            Self::Pci { vendor, device } => {
                vendor == row.vendor.0 && row.devices.iter().any(|it| it.contains(&device))
            }
            Self::Browser { vendor, architecture } => {
                vendor == row.vendor.1
                    && row.architectures.iter().any(|it| architecture.starts_with(it))
            }
        })
    }

    /// Its class, where the API doesn't tell that.
    pub fn class(self) -> Class {
        self.rows().find_map(|row| row.class).unwrap_or_default()
    }

    /// Whether it has no hardware for the cooperative matrices that its driver may list.
    pub fn emulates_matrices(self) -> bool {
        self.rows().any(|row| row.emulates_matrices)
    }
}
