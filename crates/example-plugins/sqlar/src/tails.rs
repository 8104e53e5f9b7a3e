//! What has been flushed to a large member, and is not in its row yet.
//!
//! SQLite rewrites a whole row to change its size. So each flush adds a small row to a second table, which is dropped
//! once it is empty. Triggers keep it right, whichever program deletes, replaces or renames a member.

use opdock_plugin_api::Result;

use crate::archive::Archive;
use crate::content::Content;

/// The table counts only while this exists: `sqlite3 -Ac` makes `sqlar` anew, which takes the triggers away.
pub(crate) const WITNESS: &str = "opdock_tail_insert";

const CREATE: &str = "
    CREATE TABLE opdock_tail(name TEXT, sz INT, mtime INT, data BLOB, PRIMARY KEY(name, sz));
    CREATE TRIGGER opdock_tail_insert AFTER INSERT ON sqlar BEGIN DELETE FROM opdock_tail WHERE name = new.name; END;
    CREATE TRIGGER opdock_tail_delete AFTER DELETE ON sqlar BEGIN DELETE FROM opdock_tail WHERE name = old.name; END;
    CREATE TRIGGER opdock_tail_update AFTER UPDATE OF sz, data ON sqlar BEGIN
        DELETE FROM opdock_tail WHERE name IN (old.name, new.name);
    END;
    CREATE TRIGGER opdock_tail_rename AFTER UPDATE OF name ON sqlar WHEN new.name != old.name BEGIN
        DELETE FROM opdock_tail WHERE name = new.name;
        UPDATE opdock_tail SET name = new.name WHERE name = old.name;
    END";

const DROP: &str = "
    DROP TRIGGER IF EXISTS opdock_tail_insert;
    DROP TRIGGER IF EXISTS opdock_tail_delete;
    DROP TRIGGER IF EXISTS opdock_tail_update;
    DROP TRIGGER IF EXISTS opdock_tail_rename;
    DROP TABLE IF EXISTS opdock_tail";

/// The pieces of the member whose row has the id `?1`.
const PIECES: &str = "FROM opdock_tail WHERE name = (SELECT name FROM sqlar WHERE rowid = ?1) ORDER BY sz";

impl Archive {
    /// The size and the time of a member after its last piece, if it has any.
    pub(crate) fn tail_end(&self, id: i64) -> Result<Option<(i64, i64)>> {
        if !self.has_tails.get() {
            return Ok(None);
        }
        let sql = format!("SELECT sz, mtime {PIECES} DESC LIMIT 1");
        Ok(self.query(&sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    pub(crate) fn tail(&self, id: i64) -> Result<Vec<u8>> {
        if !self.has_tails.get() {
            return Ok(Vec::new());
        }
        Ok(self.query(&format!("SELECT data {PIECES}"), [id], |row| row.get::<_, Vec<u8>>(0))?.concat())
    }

    /// Adds a piece, with which the member has `size` bytes.
    pub(crate) fn extend_tail(&self, id: i64, piece: &[u8], size: u64) -> Result<()> {
        if !self.has_tails.replace(true) {
            self.execute_all(DROP)?;
            self.execute_all(CREATE)?;
        }
        let sql = "INSERT INTO opdock_tail SELECT name, ?, unixepoch(), ? FROM sqlar WHERE rowid = ?";
        self.execute(sql, (size as i64, piece, id))
    }

    /// Moves a member's tail into its row, if it has one.
    pub(crate) fn settle_tail(&self, id: i64) -> Result<()> {
        let Some((_, mtime)) = self.tail_end(id)? else { return Ok(()) };
        let Content { size, data, .. } = self.content(id)?.extend(&[])?;
        self.execute("UPDATE sqlar SET mtime = ?, sz = ?, data = ? WHERE rowid = ?", (mtime, size, data, id))
    }

    /// Leaves a plain archive behind once no member has a tail.
    pub(crate) fn drop_empty_tails(&self) -> Result<()> {
        if self.has_tails.get() && self.query("SELECT 1 FROM opdock_tail LIMIT 1", [], |_| Ok(()))?.is_empty() {
            self.execute_all(DROP)?;
        }
        Ok(())
    }
}
