//! Writing and reading a step's spooled output.

use std::fs::OpenOptions;
use std::io::Write;

use berth_proto::v1::output::Content;
use tempfile::TempDir;

use crate::storage::spool::{Reader, Spool, Stream};

const WINDOW: u64 = 3200;

fn spool(folder: &TempDir) -> Spool {
    let mut spool = Spool::at(folder.path().join("spool"), folder.path().join("throttled"));
    (spool.window, spool.reserve) = (WINDOW, 0);
    spool
}

fn read_all(reader: &mut Reader) -> Vec<(u64, Content)> {
    let batches = std::iter::from_fn(|| Some(reader.next().unwrap()).filter(|pieces| !pieces.is_empty()));
    batches.flatten().map(|piece| (piece.offset, piece.content.unwrap())).collect()
}

#[test]
fn a_reader_resumes_at_any_offset_with_the_streams_apart_and_in_order() {
    let folder = TempDir::new().unwrap();
    let mut writer = spool(&folder).create().unwrap();
    let mut written = Vec::new();
    for turn in 0..60_u8 {
        let (stream, bytes) =
            (if turn % 3 == 0 { Stream::Stderr } else { Stream::Stdout }, vec![turn; usize::from(turn % 13)]);
        writer.append(stream, &bytes).unwrap();
        written.extend(bytes.into_iter().map(|byte| (stream, byte)));
    }
    for offset in 0..=written.len() {
        let mut read = Vec::new();
        for (end, content) in read_all(&mut spool(&folder).read_from(offset as u64)) {
            match content {
                Content::Stdout(bytes) => read.extend(bytes.into_iter().map(|byte| (Stream::Stdout, byte))),
                Content::Stderr(bytes) => read.extend(bytes.into_iter().map(|byte| (Stream::Stderr, byte))),
                other => panic!("{other:?}"),
            }
            assert_eq!(end as usize, offset + read.len());
        }
        assert_eq!(read, written[offset..]);
    }
}

#[test]
fn the_writer_waits_for_a_reader_and_only_output_far_behind_one_is_dropped() {
    let folder = TempDir::new().unwrap();
    let mut writer = spool(&folder).create().unwrap();
    let mut follower = spool(&folder).read_from(0);
    for round in 1..=3 {
        while writer.has_room() {
            writer.append(Stream::Stdout, &[b'x'; 50]).unwrap();
        }
        assert_eq!(read_all(&mut follower).last().unwrap().0, round * WINDOW);
        assert!(!writer.has_room());
        follower.confirm().unwrap();
    }
    let late = read_all(&mut spool(&folder).read_from(7));
    assert_eq!(late[0], (2 * WINDOW, Content::Dropped(2 * WINDOW - 7)));
    assert_eq!(late.last().unwrap().0, 3 * WINDOW);
}

#[test]
fn an_offset_past_the_end_reads_nothing_and_lifts_no_cap() {
    let folder = TempDir::new().unwrap();
    let mut writer = spool(&folder).create().unwrap();
    writer.append(Stream::Stdout, b"a").unwrap();
    let mut reader = spool(&folder).read_from(u64::MAX);
    assert_eq!(read_all(&mut reader), []);
    reader.confirm().unwrap();
    writer.append(Stream::Stdout, &[b'x'; WINDOW as usize]).unwrap();
    assert!(!writer.has_room());
}

#[test]
fn a_frame_is_read_only_once_it_is_whole() {
    let folder = TempDir::new().unwrap();
    spool(&folder).create().unwrap().append(Stream::Stdout, b"a").unwrap();
    let mut segment = OpenOptions::new().append(true).open(folder.path().join("spool/0")).unwrap();
    let mut reader = spool(&folder).read_from(0);
    segment.write_all(b"\x02\0\0\0b").unwrap();
    assert_eq!(read_all(&mut reader), [(1, Content::Stdout(b"a".into()))]);
    segment.write_all(b"c").unwrap();
    assert_eq!(read_all(&mut reader), [(3, Content::Stdout(b"bc".into()))]);
}

#[test]
fn on_a_disk_that_is_nearly_full_the_writer_waits_much_sooner() {
    let folder = TempDir::new().unwrap();
    let mut spool = spool(&folder);
    spool.reserve = u64::MAX;
    let (mut reader, mut writer) = (spool.clone().read_from(0), spool.create().unwrap());
    for _ in 0..10 {
        assert!(writer.has_room());
        writer.append(Stream::Stdout, &[b'x'; WINDOW as usize / 64]).unwrap();
        assert!(!writer.has_room());
        read_all(&mut reader);
        reader.confirm().unwrap();
    }
    // One segment, and the count of what was sent.
    assert_eq!(std::fs::read_dir(folder.path().join("spool")).unwrap().count(), 2);
}
