//! Arrow's arrays, at every offset in their bitmaps, and its files.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Int16Array, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use arrow_ipc::{Block, MetadataVersion};
use fastrand::Rng;
use redpoll::arrow::{valid, values};
use redpoll::io::Archive;
use redpoll::{ErrorKind, Tensor};

use super::jit;
use crate::support::*;

#[test]
fn slices_with_nulls_mean_what_arrow_says() {
    let mut rng = Rng::with_seed(1);
    let numbers = Int16Array::from_iter((0..300).map(|_| rng.bool().then_some(rng.i16(..))));
    let truths = BooleanArray::from_iter((0..300).map(|_| (rng.u8(..4) > 0).then_some(rng.bool())));
    let text = "y[i] = if has_x[i] & has_b[i] & b[i] { x[i] } else { 1 }; s += y[i]; (y, s, compress(has_x, x))";
    for (name, options) in configurations() {
        let kernel = jit().kernel_with(text, &options).unwrap();
        for (first, len) in
            (0..10).map(|first| (first, [290, 0, 1, 67][first % 4])).chain([(3, 201)])
        {
            let (x, b) = (numbers.slice(first, len), truths.slice(first + 1 - first % 2, len));
            let expected = Vec::from_iter(
                x.iter().zip(&b).map(|(x, b)| x.filter(|_| b == Some(true)).unwrap_or(1)),
            );
            let expected = [
                vector(&expected),
                tensor(&[expected.iter().map(|&value| i64::from(value)).sum::<i64>()], &[]),
                Vec::from_iter(x.iter().flatten()).into(),
            ];
            let columns = (&valid(&x), &valid(&b), &values(&b).unwrap(), &values(&x).unwrap());
            assert_eq!(kernel.eval_all(columns).unwrap(), expected, "{name} from {first}");
            let mut interpreted = vec![Tensor::default(); 3];
            kernel.interpret(columns, &mut interpreted[..]).unwrap();
            assert_eq!(interpreted, expected);
        }
    }
}

#[test]
fn nothing_is_copied_and_tasks_take_them_too() {
    let (jit, x) = (jit(), Int16Array::from_iter((0..100_000).map(|at| (at % 4 > 0).then_some(1))));
    let (kernel, limits) = (
        jit.kernel("s += if ok[i] { x[i] } else { 0 }").unwrap(),
        redpoll::Limits::new().memory(10_000),
    );
    assert_eq!(
        kernel.eval_within(&limits, (&valid(&x), &values(&x).unwrap())).unwrap(),
        tensor(&[75_000i64], &[])
    );
    let short = x.slice(3, 2);
    assert_eq!(
        kernel.eval((&valid(&short), &values(&x).unwrap())).unwrap_err().kind(),
        ErrorKind::Extent
    );
    let mut task = jit
        .kernel("for truth in ok { yield truth }")
        .unwrap()
        .task::<bool>(&valid(&short))
        .unwrap();
    assert_eq!([(); 3].map(|()| task.resume().unwrap()), [Some(true), Some(false), None]);
    let names = StringArray::from(vec![Some("a"), None]);
    assert_eq!(values(&names).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(
        jit.kernel("!ok").unwrap().eval(&valid(&names as &dyn Array)).unwrap(),
        vector(&[false, true])
    );
}

/// A file with two batches of two rows, and where each batch lies.
fn file_of_two_batches(options: IpcWriteOptions) -> (Vec<u8>, Vec<Block>) {
    let column: ArrayRef = Arc::new(Int16Array::from(vec![1, 2]));
    let batch = RecordBatch::try_from_iter([("x", column)]).unwrap();
    let mut writer =
        FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    (0..2).for_each(|_| writer.write(&batch).unwrap());
    let file = writer.into_inner().unwrap();
    let (rest, trailer) = file.split_last_chunk().unwrap();
    let start = rest.len() - arrow_ipc::reader::read_footer_length(*trailer).unwrap();
    let footer = arrow_ipc::root_as_footer(&rest[start..]).unwrap();
    let blocks = footer.recordBatches().unwrap().iter().copied().collect();
    (file, blocks)
}

#[test]
fn a_damaged_batch_is_named_and_never_skipped() {
    let load = |file: Vec<u8>| Archive::from_arrow(file)?.load("x");
    for is_old in [false, true] {
        let version = if is_old { MetadataVersion::V4 } else { MetadataVersion::V5 };
        let (file, blocks) =
            file_of_two_batches(IpcWriteOptions::try_new(8, is_old, version).unwrap());
        assert_eq!(load(file.clone()).unwrap(), vector(&[1i16, 2, 1, 2]));

        let block = blocks[1];
        let in_footer =
            file.windows(size_of::<Block>()).position(|bytes| bytes == block.0).unwrap();
        for len in 0..12 {
            let mut damaged = file.clone();
            damaged[in_footer..][..size_of::<Block>()]
                .copy_from_slice(&Block::new(block.offset(), len, 0).0);
            let error = load(damaged).unwrap_err().to_string();
            assert!(error.contains("the header of batch 1 is damaged"), "{len} bytes: {error}");
        }
        for at in (block.offset() as usize..).take(block.metaDataLength() as usize) {
            let mut damaged = file.clone();
            damaged[at] = 0;
            match load(damaged) {
                Ok(column) => assert_eq!(column.view().shape(), [4], "byte {at}"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Malformed, "byte {at}: {error}"),
            }
        }
    }
}
