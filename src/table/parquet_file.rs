//! Reads a Parquet file by row group, fetching only the chunks or pages that are needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::{Buf, Bytes};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::Batches;
use crate::error::{Result, Within, decoding, err};

use crate::storage::Storage;

pub const BATCH_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 24 << 20;
/// A gap this small costs less to read than to skip.
const GAP_BYTES_MAX: u64 = 16 << 10;

#[derive(Debug)]
pub struct ParquetFile {
    storage: Storage,
    path: String,
    size: u64,
    metadata: ArrowReaderMetadata,
    /// The same with page indexes, which only sparse reads and chunk copies pay for.
    indexed: OnceLock<Result<ArrowReaderMetadata>>,
    starts: Vec<u64>,
    /// The whole file, if looking for its footer fetched that.
    content: Option<Bytes>,
}

impl ParquetFile {
    pub fn open(storage: &Storage, path: &str, size: u64) -> Result<Self> {
        let open = || {
            let damaged = || err!(Corrupt, "the Parquet file is cut short or damaged").hint("restore it from a copy");
            let guess = if storage.is_local() { 8 } else { 512 << 10 };
            let tail = storage.read_range(path, size.saturating_sub(guess)..size)?;
            let [a, b, c, d, b'P', b'A', b'R', b'1'] = *tail.last_chunk().ok_or_else(damaged)? else {
                return Err(damaged());
            };
            let footer_bytes = u64::from(u32::from_le_bytes([a, b, c, d])) + 8;
            let footer = match (tail.len() as u64).checked_sub(footer_bytes) {
                Some(start) => tail.slice(start as usize..),
                None => storage.read_range(path, size.checked_sub(footer_bytes).ok_or_else(damaged)?..size)?,
            };
            let metadata = reader_metadata(ParquetMetaDataReader::decode_metadata(&footer[..footer.len() - 8])?)?;
            let mut starts = vec![0u64];
            for group in metadata.metadata().row_groups() {
                starts.push(
                    starts[starts.len() - 1] + u64::from(u32::try_from(group.num_rows()).map_err(|_| damaged())?),
                );
            }
            let content = (tail.len() as u64 == size).then_some(tail);
            Ok(Self {
                storage: storage.clone(),
                path: path.into(),
                size,
                metadata,
                indexed: OnceLock::new(),
                starts,
                content,
            })
        };
        decoding(open).within(storage.locate(path))
    }

    pub fn location(&self) -> String {
        self.storage.locate(&self.path)
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// Each row group's first row, then the row count.
    pub fn starts(&self) -> &[u64] {
        &self.starts
    }

    fn indexed(&self) -> Result<&ArrowReaderMetadata> {
        let load = || {
            let chunks = self.metadata().row_groups().iter().flat_map(|group| group.columns());
            let start =
                chunks.flat_map(|chunk| [chunk.column_index_offset(), chunk.offset_index_offset()]).flatten().min();
            let Some(start) = start.and_then(|start| u64::try_from(start).ok()) else {
                return Ok(self.metadata.clone());
            };
            let chunks = self.metadata().row_groups().iter().flat_map(|group| group.columns());
            let end = chunks.flat_map(|c| {
                [
                    c.column_index_offset().zip(c.column_index_length()),
                    c.offset_index_offset().zip(c.offset_index_length()),
                ]
            });
            let end = end.flatten().map(|(offset, length)| offset as u64 + length as u64).max().unwrap_or(start);
            let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata().clone())
                .with_page_index_policy(PageIndexPolicy::Optional);
            reader.read_page_indexes(&self.fetch(vec![Range { start, end }])?)?;
            reader_metadata(reader.finish()?)
        };
        self.indexed.get_or_init(|| decoding(load).within(self.location())).as_ref().map_err(Clone::clone)
    }

    pub fn metadata_with_indexes(&self) -> Result<&ParquetMetaData> {
        Ok(self.indexed()?.metadata())
    }

    pub fn fetch(&self, mut ranges: Vec<Range<u64>>) -> Result<Fetched> {
        if let Some(content) = &self.content {
            return Ok(Fetched::whole(content.clone()));
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let near = next.start <= merged.end + GAP_BYTES_MAX;
            if near {
                merged.end = merged.end.max(next.end);
            }
            near
        });
        let contents = self.storage.read_ranges(&self.path, &ranges)?;
        Ok(Fetched { size: self.size, pieces: ranges.iter().map(|range| range.start).zip(contents).collect() })
    }

    /// A whole row group in large batches, which spares a reader that wants those the joining of small ones.
    pub fn read_in_blocks(&self, row_group: usize) -> Result<Batches> {
        let (group, columns) = (self.metadata().row_group(row_group), self.schema().fields().len());
        // A dictionary hides how long its values are, so only flat rows are trusted to be as small as they look.
        let is_flat = self
            .schema()
            .fields()
            .iter()
            .all(|field| field.data_type().is_primitive() || field.data_type().is_string());
        let row_bytes = (group.total_byte_size().max(0) / group.num_rows().max(1)) as usize + columns * 8;
        let rows =
            if is_flat { (BLOCK_BYTES / row_bytes.max(1)).clamp(BATCH_ROWS, 16 * BATCH_ROWS) } else { BATCH_ROWS };
        self.read(row_group, (0..columns).collect(), None, rows)
    }

    /// Some top-level columns as they are stored. `runs` are sorted ranges of rows within the group.
    pub fn read(
        &self,
        row_group: usize,
        roots: Vec<usize>,
        runs: Option<&[Range<usize>]>,
        batch_rows: usize,
    ) -> Result<Batches> {
        let (location, group_rows) = (self.location(), (self.starts[row_group + 1] - self.starts[row_group]) as usize);
        let expected = runs.map_or(group_rows, |runs| runs.iter().map(Range::len).sum());
        let start = || {
            // Once most pages hold a wanted row, the index saves nothing.
            let metadata =
                if runs.is_some_and(|runs| runs.len() * 2000 < group_rows) { self.indexed()? } else { &self.metadata };
            let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
            let selection = runs.map(|runs| RowSelection::from_consecutive_ranges(runs.iter().cloned(), group_rows));
            let mut ranges = Vec::new();
            for (leaf, chunk) in metadata
                .metadata()
                .row_group(row_group)
                .columns()
                .iter()
                .enumerate()
                .filter(|(leaf, _)| mask.leaf_included(*leaf))
            {
                let (start, length) = chunk.byte_range();
                let pages = metadata
                    .metadata()
                    .offset_index()
                    .and_then(|index| index.get(row_group)?.get(leaf))
                    .map(|index| index.page_locations());
                match (&selection, pages) {
                    (Some(selection), Some(pages)) if !pages.is_empty() => {
                        ranges.push(start..pages[0].offset as u64);
                        ranges.extend(selection.scan_ranges(pages));
                    }
                    _ => ranges.push(start..start + length),
                }
            }
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.fetch(ranges)?, metadata.clone());
            let builder = builder.with_row_groups(vec![row_group]).with_projection(mask).with_batch_size(batch_rows);
            Ok(selection.into_iter().fold(builder, ParquetRecordBatchReaderBuilder::with_row_selection).build()?)
        };
        let (mut reader, mut remaining) = (decoding(start).within(&location)?, expected);
        Ok(Box::new(std::iter::from_fn(move || {
            let wanted = std::mem::take(&mut remaining);
            let mut next = || match reader.next().transpose()? {
                Some(batch) if batch.num_rows() <= wanted => {
                    remaining = wanted - batch.num_rows();
                    Ok(batch)
                }
                _ => Err(err!(Corrupt, "row group {row_group} does not hold the rows that the footer promises")),
            };
            (wanted > 0).then(|| decoding(&mut next).within(&location))
        })))
    }
}

/// Asks for text as views, which decode without a copy, and for old 96-bit timestamps in a unit that spans all dates.
fn reader_metadata(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata> {
    let metadata = Arc::new(metadata);
    let plain =
        ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let stored = plain.schema().fields().iter().zip(plain.parquet_schema().root_schema().get_fields());
    let fields = stored.map(|(field, stored)| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(DataType::Utf8View),
        DataType::Timestamp(..) if stored.get_physical_type() == Physical::INT96 => {
            Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        _ => Field::clone(field),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    Ok(ArrowReaderMetadata::try_new(metadata, options)?)
}

/// Parts of a file in memory, addressed by their offsets in the file.
pub struct Fetched {
    size: u64,
    pieces: Vec<(u64, Bytes)>,
}

impl Fetched {
    pub fn whole(content: Bytes) -> Self {
        Self { size: content.len() as u64, pieces: vec![(0, content)] }
    }

    /// A file of these parts, one after another.
    pub fn joined(parts: impl Iterator<Item = Bytes>) -> Self {
        let mut size = 0;
        let place = |part: Bytes| {
            size += part.len() as u64;
            (size - part.len() as u64, part)
        };
        let pieces = parts.map(place).collect();
        Self { size, pieces }
    }

    /// The index of the piece that holds these bytes, and the rest of it from their start.
    fn from(&self, start: u64, length: usize) -> parquet::errors::Result<(usize, Bytes)> {
        let index = self.pieces.partition_point(|(offset, _)| *offset <= start).checked_sub(1);
        match index.map(|index| (index, (start - self.pieces[index].0) as usize, &self.pieces[index].1)) {
            Some((index, skip, content)) if skip.saturating_add(length) <= content.len() => {
                Ok((index, content.slice(skip..)))
            }
            _ => Err(ParquetError::General(format!("a page at byte {start} lies outside its column chunk"))),
        }
    }

    pub fn slice(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.from(start, length)?.1.slice(..length))
    }
}

/// Pieces that follow each other in the file, the first one last.
pub struct Stretch(Vec<Bytes>);

impl std::io::Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.0.pop_if(|piece| piece.is_empty()).is_some() {}
        self.0.last_mut().map_or(Ok(0), |piece| piece.reader().read(buffer))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Fetched {
    type T = Stretch;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        let (index, first) = self.from(start, 0)?;
        let pairs = self.pieces[index..].windows(2).take_while(|pair| pair[0].0 + pair[0].1.len() as u64 == pair[1].0);
        let mut pieces: Vec<Bytes> = std::iter::once(first).chain(pairs.map(|pair| pair[1].1.clone())).collect();
        pieces.reverse();
        Ok(Stretch(pieces))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.slice(start, length)
    }
}
