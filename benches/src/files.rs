//! Local files through the ABI, and the same work through `std::fs`.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use opdock_host::fs::WriteMode;
use opdock_host::{Error, Host, Result};

use crate::{median_ns, parse, unknown};

/// Gives nanoseconds: for each piece of a file, from its opening to its closing, or for a whole glob or listing.
pub(crate) fn measure(case: &str, path: &str, args: &[&str]) -> Result<f64> {
    let host = Host::new();
    let files = host.files();
    match (case, &args.iter().map(|arg| parse(arg)).collect::<Result<Vec<_>>>()?[..]) {
        ("write", &[size, count]) => time_writing(path, size, count, |piece| {
            let mut writer = files.open_writer(path, WriteMode::TRUNCATE)?;
            (0..count).try_for_each(|_| writer.append(black_box(piece)))?;
            writer.close()
        }),
        ("std-write", &[size, count]) => time_writing(path, size, count, |piece| {
            let mut file = File::create(path)?;
            Ok((0..count).try_for_each(|_| file.write_all(black_box(piece)))?)
        }),
        ("read", &[size, count]) => time_reading(size, count, || files.open_reader(path)),
        ("std-read", &[size, count]) => time_reading(size, count, || Ok(File::open(path)?)),
        ("glob", &[count]) => median_ns(1, || expect(files.glob(path)?.len(), count)),
        ("list", &[count]) => {
            let began = Instant::now();
            expect(files.list(path)?.try_fold(0, |seen, entry| entry.map(|_| seen + 1))?, count)?;
            Ok(began.elapsed().as_nanos() as f64)
        }
        _ => Err(unknown(case)),
    }
}

/// Deletes the file between runs, off the clock: truncating old contents makes some filesystems wait for the disk.
fn time_writing(path: &str, size: usize, count: usize, write: impl Fn(&[u8]) -> Result<()>) -> Result<f64> {
    const RUNS: usize = 9;
    let piece = vec![b'x'; size];
    let run = |_| {
        let began = Instant::now();
        write(&piece)?;
        let time = began.elapsed();
        expect(fs::metadata(path)?.len() as usize, size * count)?;
        fs::remove_file(path)?;
        Ok(time)
    };
    let mut times = (0..RUNS).map(run).collect::<Result<Vec<Duration>>>()?;
    times.sort_unstable();
    Ok(times[RUNS / 2].as_nanos() as f64 / count as f64)
}

fn time_reading<R: Read>(size: usize, count: usize, open: impl Fn() -> Result<R>) -> Result<f64> {
    let mut piece = vec![0; size];
    let time = median_ns(1, || {
        let mut reader = open()?;
        Ok((0..count).try_for_each(|_| reader.read_exact(black_box(&mut piece)))?)
    })?;
    Ok(time / count as f64)
}

fn expect(found: usize, expected: usize) -> Result<()> {
    if found != expected {
        return Err(Error::internal(format!("the work gave {found}, where {expected} is right")));
    }
    Ok(())
}
