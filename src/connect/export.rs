//! Rows as text for people, and as CSV, JSON or Parquet for other programs.

use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet_variant_json::VariantToJson;
use unicode_width::UnicodeWidthStr;

use super::non_finite::NonFiniteAsText;
use crate::error::{Result, Within, decoding, err};
use crate::format::schema::TYPE_TAG;
use crate::format::schema::media::{BLOB, Blob, has_tag};
use crate::job::Job;
use crate::listing::counts_bytes;
use crate::scan::{Batches, is_stream};
use crate::storage::{Storage, url_parts};
use crate::text::{self, printable};

/// A table's column widths are taken from this many rows, so that the rest can stream.
const MEASURED_ROWS: usize = 2_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
    JsonLines,
    Parquet,
}

impl Format {
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// A variant column as its JSON; any other as it is.
fn with_variants_as_json(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    let parts = column
        .as_struct_opt()
        .filter(|parts| parts.num_columns() == 2 && field.metadata().get(TYPE_TAG).is_some_and(|tag| tag == "variant"));
    let part = |name| parts?.column_by_name(name)?.as_binary_opt::<i32>();
    let Some((metadata, values)) = part("metadata").zip(part("value")) else { return Ok(column.clone()) };
    let json = |row| {
        decoding(|| Ok(parquet_variant::Variant::try_new(metadata.value(row), values.value(row))?.to_json_string()?))
    };
    Ok(Arc::new(
        (0..column.len())
            .map(|row| column.is_valid(row).then(|| json(row)).transpose())
            .collect::<Result<StringArray>>()
            .within(field.name())?,
    ))
}

/// A column's values as people read them; `None` is null. The text may still hold control characters.
pub fn cell_texts(field: &Field, column: &ArrayRef) -> Result<Vec<Option<String>>> {
    if let Some(sizes) = column.as_primitive_opt::<Int64Type>().filter(|_| counts_bytes(field)) {
        return Ok(sizes.iter().map(|size| size.map(|size| text::bytes(size.max(0) as u64))).collect());
    }
    if let Some(blobs) = column.as_struct_opt().filter(|_| has_tag(field, BLOB)) {
        let describe = |blob| match blob {
            Blob::Inline(content) => format!("blob, {}", text::bytes(content.len() as u64)),
            Blob::OutOfLine { path, offset, length: Some(length) } => {
                format!("blob, {} at {offset} of {path}", text::bytes(length.max(0) as u64))
            }
            Blob::OutOfLine { path, .. } => format!("blob in {path}"),
        };
        return Ok((0..blobs.len()).map(|row| Blob::at(blobs, row).map(describe)).collect());
    }
    let column = with_variants_as_json(field, column)?;
    let time = Some("%Y-%m-%d %H:%M:%S%.f");
    let formatter = ArrayFormatter::try_new(
        &column,
        &FormatOptions::new().with_null("NULL").with_timestamp_format(time).with_timestamp_tz_format(time),
    )?;
    let nulls = column.logical_nulls();
    Ok((0..column.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| formatter.value(row).to_string()))
        .collect())
}

fn map_columns(batch: &RecordBatch, change: impl Fn(&Field, &ArrayRef) -> Result<ArrayRef>) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields();
    let columns =
        fields.iter().zip(batch.columns()).map(|(field, column)| change(field, column)).collect::<Result<Vec<_>>>()?;
    let fields: Vec<Field> = fields
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true))
        .collect();
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )?)
}

/// Each value as JSON text.
pub fn json_texts(field: &Field, column: &ArrayRef) -> Result<StringArray> {
    let (field, options) = (
        Arc::new(field.clone()),
        arrow::json::writer::EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(NonFiniteAsText)),
    );
    let mut encoder = arrow::json::writer::make_encoder(&field, column.as_ref(), &options)?;
    let text = |row| {
        let mut encoded = Vec::new();
        (!encoder.is_null(row)).then(|| {
            encoder.encode(row, &mut encoded);
            String::from_utf8_lossy(&encoded).into_owned()
        })
    };
    Ok((0..column.len()).map(text).collect())
}

/// Writes rows and returns how many.
pub fn write_rows(format: Format, schema: &SchemaRef, batches: Batches, out: &mut (dyn Write + Send)) -> Result<u64> {
    let mut rows = 0;
    // An empty first batch gives a header even when there are no rows.
    let counted = std::iter::once(Ok(RecordBatch::new_empty(schema.clone())))
        .chain(batches)
        .inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows) as u64);
    let readable = |batch: Result<RecordBatch>| map_columns(&batch?, with_variants_as_json);
    match format {
        Format::Table => write_table(schema, counted, out)?,
        Format::Json => write_json::<JsonArray>(counted.map(readable), out).and_then(|()| Ok(writeln!(out)?))?,
        Format::JsonLines => write_json::<LineDelimited>(counted.map(readable), out)?,
        Format::Csv => {
            let flat = |field: &Field, column: &ArrayRef| {
                Ok(if column.data_type().is_nested() { Arc::new(json_texts(field, column)?) } else { column.clone() })
            };
            // The writer hides the cause of a failed write, which tells a closed pipe from a full disk.
            for (index, batch) in counted.map(readable).enumerate() {
                let mut writer = arrow::csv::WriterBuilder::new().with_header(index == 0).build(Vec::new());
                writer.write(&map_columns(&batch?, flat)?)?;
                out.write_all(&writer.into_inner())?;
            }
        }
        Format::Parquet => {
            let mut writer = ArrowWriter::try_new(
                &mut *out,
                schema.clone(),
                Some(WriterProperties::builder().set_compression(Compression::SNAPPY).build()),
            )?;
            counted.into_iter().try_for_each(|batch| Ok::<_, crate::error::Error>(writer.write(&batch?)?))?;
            writer.close()?;
        }
    }
    out.flush()?;
    Ok(rows)
}

fn write_json<F: JsonFormat>(batches: impl Iterator<Item = Result<RecordBatch>>, out: &mut dyn Write) -> Result<()> {
    let mut writer = arrow::json::WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NonFiniteAsText))
        .build::<_, F>(out);
    for batch in batches {
        writer.write(&batch?)?;
        // An array has no line ends to push it out, and a stream's reader is told that these rows have been printed.
        writer.get_mut().flush()?;
    }
    Ok(writer.finish()?)
}

fn write_table(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<()> {
    let texts = |batch: Result<RecordBatch>| -> Result<Vec<Vec<String>>> {
        let batch = batch?;
        let columns = schema
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, column)| cell_texts(field, column))
            .collect::<Result<Vec<_>>>()?;
        let row = |row: usize| {
            columns
                .iter()
                .map(|column| column[row].as_deref().map_or("NULL".into(), |text| printable(text).into_owned()))
                .collect()
        };
        Ok((0..batch.num_rows()).map(row).collect::<Vec<Vec<String>>>())
    };
    let (mut blocks, mut first) = (
        batches.map(texts),
        vec![schema.fields().iter().map(|field| printable(field.name()).into_owned()).collect::<Vec<_>>()],
    );
    while let Some(block) = if first.len() < MEASURED_ROWS { blocks.next().transpose()? } else { None } {
        // A stream that has no more rows for now says so with an empty batch.
        if block.is_empty() && first.len() > 1 && is_stream(schema) {
            break;
        }
        first.extend(block);
    }
    let widths: Vec<usize> = (0..schema.fields().len())
        .map(|column| first.iter().map(|row| row[column].width()).max().unwrap_or(0).min(120))
        .collect();
    first.insert(1, widths.iter().map(|width| "─".repeat(*width)).collect());
    for block in std::iter::once(Ok(first)).chain(blocks) {
        for row in block? {
            let padded = row.iter().zip(&widths).zip(schema.fields()).map(|((text, width), field)| {
                let gap = " ".repeat(width.saturating_sub(text.width()));
                if field.data_type().is_numeric() { gap + text } else { format!("{text}{gap}") }
            });
            writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
    }
    Ok(())
}

/// Writes a file that appears only when it is whole. In CSV, text that a spreadsheet would run gets a leading `'`.
pub fn write_file(path: &Path, format: Format, schema: &SchemaRef, batches: Batches, job: &Job) -> Result<u64> {
    let job = job.clone();
    let is_formula = |text: &str| {
        text.starts_with(['=', '@', '\t', '\r']) || (text.starts_with(['+', '-']) && text.contains(['(', '|', '!']))
    };
    let guard = move |_: &Field, column: &ArrayRef| -> Result<ArrayRef> {
        job.check()?;
        let texts = if format == Format::Csv && column.data_type().is_string() {
            cast(column, &DataType::Utf8View)?
        } else {
            return Ok(column.clone());
        };
        if !texts.as_string_view().iter().flatten().any(is_formula) {
            return Ok(column.clone());
        }
        job.notice("text that a spreadsheet would run as a formula was given a leading '; export Parquet or JSON for exact values".into());
        let guarded = texts
            .as_string_view()
            .iter()
            .map(|text| text.map(|text| if is_formula(text) { format!("'{text}") } else { text.into() }));
        Ok(cast(&guarded.collect::<StringArray>(), column.data_type())?)
    };
    let batches = batches.map(move |batch| {
        batch.and_then(|batch| {
            Ok(RecordBatch::try_new(batch.schema(), map_columns(&batch, &guard)?.columns().to_vec())?)
        })
    });
    if let Some(url) = path.to_str().filter(|path| url_parts(path).is_some()) {
        let storage = Storage::open(url)?;
        if storage.exists("")? {
            return Err(err!(AlreadyExists, "{} exists", storage.location()).hint("choose another name, or delete it"));
        }
        let mut upload = storage.upload("")?;
        let written = write_rows(format, schema, Box::new(batches), &mut upload);
        return written.and_then(|rows| upload.finish().map(|()| rows)).within(storage.location());
    }
    let write = || {
        if path.exists() && !path.is_file() {
            return Err(
                err!(Invalid, "it is not a regular file").hint("redirect standard output to write to a pipe or device")
            );
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft =
            tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let rows = write_rows(format, schema, Box::new(batches), &mut BufWriter::new(draft.as_file_mut()))?;
        draft.as_file().sync_all()?;
        draft.persist(path).map_err(|error| error.error)?;
        Ok(rows)
    };
    write().within(path.display())
}
