//! Versions as an operator types and reads them: integers with commas between.

use crate::key::{Version, VersionPart};
use crate::{Error, ErrorKind};

pub(super) fn parse(text: &str) -> Result<Version, Error> {
    let part = |text: &str| {
        let signed = text.parse::<i128>().map(VersionPart::from);
        signed.or_else(|_| text.parse::<u128>().map(VersionPart::from))
    };
    let parts: Result<_, _> = text.split(',').map(str::trim).map(part).collect();
    parts.map(Version).map_err(|_| {
        let message =
            format!("{text:?} is not a version; give an integer, or several as in 7,120,0");
        Error::new(ErrorKind::InvalidKey, message)
    })
}

/// The text of what [`Version::sortable`] stored.
pub(super) fn stored_text(sortable: &[u8]) -> String {
    let (mut bytes, mut parts) = (sortable.iter(), Vec::new());
    while let Some(&length) = bytes.next() {
        let (sign, flip) = if length < 0x80 { ("-", 0xff) } else { ("", 0) };
        let digits = bytes.by_ref().take(usize::from((length ^ flip) - 0x80));
        let magnitude = digits.fold(0, |sum, digit| sum << 8 | u128::from(digit ^ flip));
        parts.push(format!("{sign}{magnitude}"));
    }
    parts.join(",")
}

#[cfg(test)]
mod tests {
    use super::{parse, stored_text};

    #[test]
    fn a_version_reads_back_as_it_was_typed() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut texts = vec![format!("0,{},{}", u128::MAX, i128::MIN)];
        texts.extend((0..1000).map(|_| {
            let mut part = || random.i128(..) >> random.u32(..128);
            format!("{},{}", part(), part())
        }));
        for text in texts {
            assert_eq!(stored_text(&parse(&text).unwrap().sortable()), text);
        }
    }
}
