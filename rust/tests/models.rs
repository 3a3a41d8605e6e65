//! What a model needs of the Rust API: files, indexing, convolution and argmax, against plain loops.

use rgtensor::{Convolution, Device, Error, Index, Program, Result, Tensor, load_safetensors, save_safetensors};

fn counting(shape: &[usize]) -> Tensor {
    let elements: Vec<_> = (0..shape.iter().product::<usize>() as i32).collect();
    Tensor::from_slice(&elements, shape, Device::CPU).unwrap()
}

#[test]
fn indexing_picks_from_each_axis() -> Result<()> {
    let (x, picks) = (counting(&[2, 3, 4]), Tensor::from_slice(&[3, 0], &[2], Device::CPU)?);
    let read = |part: Tensor| Ok::<_, Error>((part.shape(), part.to_vec::<i32>()?));
    assert_eq!(read(x.index((1, -1, 2usize))?)?, (vec![], vec![22]));
    assert_eq!(read(x.index((.., 1, -2..))?)?, (vec![2, 2], vec![6, 7, 18, 19]));
    assert_eq!(read(x.index((0, -2..=-1, &picks))?)?, (vec![2, 2], vec![7, 4, 11, 8]));
    assert_eq!(read(x.index(vec![Index::At(1), (..=0).into()])?)?, (vec![1, 4], vec![12, 13, 14, 15]));
    assert_eq!(x.index(1..1)?.shape(), [0, 3, 4]);
    for wrong in [x.index(2), x.index((0, -4)), x.index(..3), x.index(-3..), x.index((0, 0, 0, 0)), x.index(usize::MAX)]
    {
        assert!(matches!(wrong, Err(Error::Index(_))), "{wrong:?}");
    }
    Ok(())
}

#[test]
fn stacking_adds_an_axis() -> Result<()> {
    let x = counting(&[2]);
    assert_eq!(Tensor::stack(&[&x, &(&x + 5)], 1)?.to_vec::<i32>()?, [0, 5, 1, 6]);
    assert!(Tensor::stack(&[&x], 2).is_err() && Tensor::stack(&[], 0).is_err());
    Ok(())
}

#[test]
fn argmax_takes_the_first_and_counts_nan() -> Result<()> {
    let x = Tensor::from_slice(&[1.0f32, 7.0, 7.0, 2.0, f32::NAN, 9.0], &[2, 3], Device::CPU)?;
    assert_eq!((x.argmax(1)?.to_vec::<i32>()?, x.argmin(1)?.to_vec::<i32>()?), (vec![1, 1], vec![0, 1]));
    assert_eq!(x.argmax(0)?.to_vec::<i32>()?, [1, 1, 1]);
    assert!(x.argmax(2).is_err() && counting(&[0]).argmax(0).is_err());
    Ok(())
}

#[test]
fn a_convolution_sums_each_window() -> Result<()> {
    let (x, weight, bias) = (counting(&[1, 4, 5, 6]), counting(&[6, 2, 2, 3]), counting(&[6]));
    let options = Convolution { stride: &[2, 1], padding: &[1], dilation: &[1, 2], groups: 2 };
    let y = x.conv(&weight, Some(&bias), options)?;
    assert_eq!(y.shape(), [1, 6, 3, 4]);
    for (at, found) in (0..).zip(y.to_vec::<i32>()?) {
        let (output, row, column) = (at / 12, at / 4 % 3, at % 4);
        let term = |tap: i32| {
            let (channel, down, across) =
                (output / 3 * 2 + tap / 6, 2 * row + tap / 3 % 2 - 1, column + tap % 3 * 2 - 1);
            let is_inside = (0..5).contains(&down) && (0..6).contains(&across);
            i32::from(is_inside) * (channel * 30 + down * 6 + across) * (output * 12 + tap)
        };
        assert_eq!(found, output + (0..12).map(term).sum::<i32>());
    }
    let wrong = [
        Convolution::default(),
        Convolution { groups: 0, ..options },
        Convolution { stride: &[0], ..options },
        Convolution { padding: &[1, 1, 1], ..options },
        Convolution { dilation: &[9], ..options },
    ];
    assert!(wrong.into_iter().all(|options| x.conv(&weight, None, options).is_err()));
    assert_eq!(counting(&[1, 4, 4]).max_pool(&[2, 2], &[2])?.to_vec::<i32>()?, [5, 7, 13, 15]);
    Ok(())
}

#[test]
fn tensors_outlive_the_file_that_they_were_loaded_from() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, large) = (folder.path().join("weights.safetensors"), counting(&[300, 100]));
    save_safetensors([("large", &large), ("odd \"name\"", &large.index((0, ..3))?.gt(1)?)], &path)?;
    let loaded = load_safetensors(&path, Device::CPU)?;
    assert!(Program::load(&path, Device::CPU).unwrap_err().to_string().contains("no program in it"));
    assert!(save_safetensors([("twice", &large), ("twice", &large)], &path).is_err());

    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert!(load_safetensors(&path, Device::CPU).unwrap_err().to_string().contains("truncated"));
    assert_eq!(loaded["large"].to_vec::<i32>()?, large.to_vec::<i32>()?);
    assert_eq!(loaded["odd \"name\""].to_vec::<bool>()?, [false, false, true]);
    assert!(matches!(load_safetensors(folder.path().join("absent"), Device::CPU), Err(Error::File { .. })));
    Ok(())
}
