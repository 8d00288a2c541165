//! Versions: as a message carries them, as they are stored, and as an operator types them.

use std::fmt;

/// One integer of a version, whatever its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionPart {
    negative: bool,
    magnitude: u128,
}

macro_rules! version_part_from {
    ($($signed:ty, $unsigned:ty);*) => {$(
        impl From<$unsigned> for VersionPart {
            #[allow(clippy::cast_lossless, reason = "`usize` has no `From`")]
            fn from(value: $unsigned) -> Self {
                Self { negative: false, magnitude: value as u128 }
            }
        }

        impl From<$signed> for VersionPart {
            fn from(value: $signed) -> Self {
                Self { negative: value < 0, ..value.unsigned_abs().into() }
            }
        }
    )*};
}

version_part_from!(i8, u8; i16, u16; i32, u32; i64, u64; i128, u128; isize, usize);

/// The parts of a version, most significant first. Empty for a message that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(pub(crate) Vec<VersionPart>);

impl Version {
    /// Bytes that sort as the numbers do, so that every database can compare versions.
    pub(crate) fn sortable(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in &self.0 {
            let digits = part
                .magnitude
                .to_be_bytes()
                .into_iter()
                .skip_while(|&digit| digit == 0);
            let length = digits.clone().fold(0x80, |length, _| length + 1);
            let flip = if part.negative { 0xff } else { 0 };
            bytes.extend([length].into_iter().chain(digits).map(|byte| byte ^ flip));
        }
        bytes
    }

    /// Reads a version as an operator types it: integers with commas between.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let part = |text: &str| {
            let signed = text.parse::<i128>().map(VersionPart::from);
            signed
                .or_else(|_| text.parse::<u128>().map(VersionPart::from))
                .ok()
        };
        text.split(',')
            .map(str::trim)
            .map(part)
            .collect::<Option<_>>()
            .map(Self)
    }

    /// The text of what [`Self::sortable`] stored.
    pub(crate) fn stored_text(sortable: &[u8]) -> String {
        let (mut bytes, mut parts) = (sortable.iter(), Vec::new());
        while let Some(&length) = bytes.next() {
            let (sign, flip) = if length < 0x80 { ("-", 0xff) } else { ("", 0) };
            let digits = bytes.by_ref().take(usize::from((length ^ flip) - 0x80));
            let magnitude = digits.fold(0, |sum, digit| sum << 8 | u128::from(digit ^ flip));
            parts.push(format!("{sign}{magnitude}"));
        }
        parts.join(",")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let sign = if part.negative { "-" } else { "" };
            write!(f, "{comma}{sign}{}", part.magnitude)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn sortable_bytes_order_versions_by_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parts = || [(); 2].map(|()| rng.i128(..) >> rng.u32(..200).min(126));
        let sortable = |parts: [i128; 2]| Version(parts.map(Into::into).to_vec()).sortable();
        for _ in 0..20_000 {
            let (left, right) = (parts(), parts());
            assert_eq!(
                sortable(left).cmp(&sortable(right)),
                left.cmp(&right),
                "{left:?} {right:?}"
            );
        }
        assert!(
            Version(vec![u128::MAX.into()]).sortable() > Version(vec![i128::MAX.into()]).sortable()
        );
    }

    #[test]
    fn a_version_reads_back_as_it_was_typed() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut texts = vec![format!("0,{},{}", u128::MAX, i128::MIN)];
        texts.extend((0..1000).map(|_| {
            let mut part = || random.i128(..) >> random.u32(..128);
            format!("{},{}", part(), part())
        }));
        for text in texts {
            assert_eq!(
                Version::stored_text(&Version::parse(&text).unwrap().sortable()),
                text
            );
        }
    }
}
