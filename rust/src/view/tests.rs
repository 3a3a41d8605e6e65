use super::*;
use fastrand::Rng;

fn unravel(mut position: i64, shape: &[i64]) -> Vec<i64> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (index[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    index
}

fn enumerate(view: &View) -> Vec<Option<i64>> {
    (0..view.size()).map(|at| view.position(&unravel(at, view.shape()))).collect()
}

fn random_shape(rng: &mut Rng, mut size: i64) -> Vec<i64> {
    let mut shape = Vec::new();
    for _ in 0..rng.usize(0..4) {
        let divisors: Vec<_> = (1..=size).filter(|divisor| size % divisor == 0).collect();
        shape.push(divisors[rng.usize(..divisors.len())]);
        size /= shape[shape.len() - 1];
    }
    shape.push(size);
    shape
}

fn random_view(rng: &mut Rng, size: i64) -> View {
    let mut view = View::contiguous(&random_shape(rng, size));
    for _ in 0..rng.usize(0..4) {
        let shape = view.shape().to_vec();
        let mut order: Vec<_> = (0..shape.len()).collect();
        rng.shuffle(&mut order);
        let range = |&size: &i64| Some(rng.i64(0..size)).map(|start| (start, rng.i64(start + 1..=size))).unwrap();
        let ranges: Vec<_> = shape.iter().map(range).collect();
        view = match rng.u8(0..5) {
            0 => view.permute(&order),
            1 => view.flip(&order[..1]),
            2 => view.shrink(&ranges),
            3 => view.pad(&shape.iter().map(|_| (rng.i64(0..3) / 2, rng.i64(0..3))).collect::<Vec<_>>()),
            _ => view.expand(&shape.iter().map(|&size| if size == 1 { 2 } else { size }).collect::<Vec<_>>()),
        }
        .unwrap();
    }
    view
}

#[test]
fn every_merge_matches_enumeration() {
    let mut rng = Rng::with_seed(1);
    let (mut merged, mut masked) = (0, 0);
    for _ in 0..40_000 {
        let size = rng.i64(1..40);
        let inner = random_view(&mut rng, size);
        let outer = random_view(&mut rng, inner.size());
        let through = enumerate(&inner);
        assert_eq!(enumerate(&inner.minify()), through);
        if let Ok(view) = inner.compose(&outer) {
            let expected: Vec<_> = enumerate(&outer).iter().map(|at| through[(*at)? as usize]).collect();
            assert_eq!(enumerate(&view), expected, "{inner:?} + {outer:?} gave {view:?}");
            merged += 1;
            masked += usize::from(inner.mask().is_some());
        }
    }
    assert!(merged > 20_000 && masked > 2_000, "only {merged} merges, {masked} of them masked");
}

#[test]
fn a_carry_names_the_split_that_removes_it() {
    let transposed = View::contiguous(&[4, 6]).permute(&[1, 0]).unwrap();
    assert_eq!(transposed.compose(&View::contiguous(&[24])), Err(Obstacle::Carry { axis: 0, period: 4 }));
    assert_eq!(transposed.compose(&View::contiguous(&[6, 4])), Ok(transposed));
}

#[test]
fn a_split_divides_the_whole_axis_and_not_just_its_valid_part() {
    let transposed = View::contiguous(&[2, 5]).permute(&[1, 0]).unwrap();
    assert_eq!(transposed.compose(&View::contiguous(&[10]).pad(&[(0, 1)]).unwrap()), Err(Obstacle::Irregular));
}
