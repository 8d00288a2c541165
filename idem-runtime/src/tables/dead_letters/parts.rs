//! `idem_dead_letter_parts`: the content of a letter that is too large for one MySQL packet.

use uuid::Uuid;

use super::letter::Letter;
use crate::db::{Db, Kind, Sql};
use crate::tables::headers::{self, Header};
use crate::{Backend, Result};

/// Stands in the row for a body that is in parts.
const STAND_IN: &[u8] = b"idem: this letter is in idem_dead_letter_parts";
/// Room for the statement, and for the letter's error, topic and origin.
const MARGIN: usize = 256 << 10;
/// No server in use has a smaller packet.
pub(super) const ALWAYS_FITS: usize = 512 << 10;

pub(super) fn size(letter: &Letter) -> usize {
    let content = [&letter.key, &letter.body].into_iter().flatten();
    headers::size(&letter.headers) + content.map(Vec::len).sum::<usize>()
}

/// Takes the content out of a letter that does not fit, and returns what stores it after its row.
pub(super) async fn split<DB: Backend>(
    db: &Db<DB>,
    id: Uuid,
    letter: &mut Letter,
) -> Result<Vec<Sql>> {
    if DB::KIND != Kind::MySql || size(letter) <= ALWAYS_FITS {
        return Ok(Vec::new());
    }
    let packet = db
        .read(Sql::new("SELECT CAST(@@max_allowed_packet AS SIGNED)"))
        .await?;
    let packet = usize::try_from(packet.row()?.get::<i64>(0)?).unwrap_or(usize::MAX);
    if size(letter) + MARGIN <= packet {
        return Ok(Vec::new());
    }
    let mut fields = std::mem::take(&mut letter.headers);
    for value in [letter.key.take(), letter.body.replace(STAND_IN.to_vec())] {
        fields.push(Header {
            name: String::new(),
            value,
        });
    }
    let insert =
        Sql::new("INSERT INTO idem_dead_letter_parts (letter, part, bytes) VALUES (?, ?, ?)")
            .bind(id);
    let content = headers::encode(&fields);
    let parts = (0_i64..).zip(content.chunks(ALWAYS_FITS));
    Ok(parts
        .map(|(part, bytes)| insert.clone().bind(part).bind(bytes.to_vec()))
        .collect())
}

/// Undoes [`split`].
pub(super) async fn join<DB: Backend>(db: &Db<DB>, id: Uuid, letter: &mut Letter) -> Result<()> {
    if DB::KIND != Kind::MySql || letter.body.as_deref() != Some(STAND_IN) {
        return Ok(());
    }
    let select =
        Sql::new("SELECT bytes FROM idem_dead_letter_parts WHERE letter = ? ORDER BY part");
    let content = db
        .read(select.bind(id))
        .await?
        .map(|row| row.get::<Vec<u8>>(0))?
        .concat();
    if let Some(mut fields) = headers::decode(&content)
        && let (Some(body), Some(key)) = (fields.pop(), fields.pop())
    {
        (letter.headers, letter.key, letter.body) = (fields, key.value, body.value);
    }
    Ok(())
}
