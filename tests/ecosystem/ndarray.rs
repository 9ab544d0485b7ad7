//! ndarray's arrays as operands, against its own product.

use anygemm::{Backend, Device, Error, Matmul, MatrixView, WeightFormat, f16};
use ndarray::{Array, Array1, Array2, Array3, Array4, ArrayView2, Dimension, IntoDimension, s};

fn cpu() -> Device {
    Device::new(Backend::Cpu).unwrap()
}

fn numbered<D: Dimension>(shape: impl IntoDimension<Dim = D>) -> Array<f32, D> {
    let mut values = (0..).map(|index: i32| (index * 7 % 23 - 11) as f32);
    Array::from_shape_simple_fn(shape.into_dimension(), || values.next().unwrap())
}

#[test]
fn any_view_multiplies_as_it_does_in_ndarray() {
    let (square, large, row) = (numbered((4, 4)), numbered((9, 12)), numbered(8));
    let every_other = row.slice(s![..;-2]);
    let views: [ArrayView2<f32>; 9] = [
        square.view(),
        square.t(),
        square.slice(s![..;-1, ..]),
        square.slice(s![..;-1, ..;-1]).reversed_axes(),
        large.slice(s![2..6, 5..9]),
        large.slice(s![1..;2, ..;-3]),
        large.slice(s![1..;-2, ..4]).reversed_axes(),
        every_other.broadcast((4, 4)).unwrap(),
        every_other.broadcast((4, 4)).unwrap().reversed_axes(),
    ];
    let device = cpu();
    for (a, b) in views.iter().zip(views.iter().cycle().skip(3)) {
        let d: Array2<f32> = device.matmul(a, b).unwrap().try_into().unwrap();
        assert_eq!(d, a.dot(b));
        let back = device.upload(a).unwrap().download::<f32>().unwrap();
        assert_eq!(Array2::try_from(back).unwrap(), a);
    }
}

#[test]
fn a_broadcast_axis_is_uploaded_once() {
    let (row, device) = (numbered(8), cpu());
    for row in [row.slice(s![..4]), row.slice(s![..;2])] {
        let uploaded = device.upload(&row.broadcast((1 << 30, 4)).unwrap()).unwrap();
        assert_eq!(uploaded.buffer().bytes(), 16);
    }
}

#[test]
fn leading_axes_are_batches_and_a_vector_is_a_row() {
    let (a, b, bias) = (numbered((2, 6, 4, 5)), numbered((3, 2, 5)), numbered(2));
    let (a, b) = (a.slice(s![..;-1, ..;2, .., ..]), b.view().permuted_axes([0, 2, 1]));
    let device = cpu();
    let d = Matmul::new(&a, &b).bias(&bias).run::<f32>(&device).unwrap();
    assert!(matches!(Array3::try_from(d.clone()), Err(Error::Shape(_))));
    let d = Array4::try_from(d).unwrap();
    assert_eq!(d.dim(), (2, 3, 4, 2));
    for (outer, inner) in ndarray::indices((2, 3)) {
        let at = s![outer, inner, .., ..];
        assert_eq!(d.slice(at), a.slice(at).dot(&b.slice(s![inner, .., ..])) + &bias);
    }
    let d = device.matmul(&bias, &numbered((2, 3))).unwrap();
    assert_eq!(Array1::try_from(d).unwrap(), bias.dot(&numbered((2, 3))));
}

#[test]
fn arrays_may_be_empty_narrower_or_quantised() {
    let (a, large) = (numbered((3, 16)), numbered((32, 2)));
    let b = large.slice(s![..;2, ..]);
    let device = cpu();
    let d = device.matmul(&a.slice(s![.., 0..0;-1]), &b.slice(s![..0, ..])).unwrap();
    assert_eq!(Array2::try_from(d).unwrap(), Array2::<f32>::zeros((3, 2)));
    let d = device.matmul(&a, &b.mapv(f16::from_f32)).unwrap();
    assert_eq!(Array2::try_from(d).unwrap(), a.dot(&b));
    let format = WeightFormat::grouped(8, 16).unwrap();
    let quantised = |b: &ArrayView2<f32>| MatrixView::from(b).quantize(format).unwrap();
    assert_eq!(quantised(&b).bytes(), quantised(&b.to_owned().view()).bytes());
}
