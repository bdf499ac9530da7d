use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};

use kvern_base::testing::in_child;
use kvern_files::StoredTensor;
use kvern_graph::Builder;
use kvern_plan::{Input, Session};
use kvern_quant::DType;

use super::*;

/// A device, and the errors that are logged.
fn listened() -> (Gpu, Receiver<String>) {
    let (sender, errors) = mpsc::channel();
    log::set_callback(move |level, text| _ = (level == Level::Error).then(|| sender.send(text.to_owned())));
    (Gpu::open(&Adapter::best(Api::NATIVE).unwrap()).unwrap(), errors)
}

fn doubler(gpu: &Gpu) -> Result<Session, Error> {
    let g = Builder::new();
    g.output("y", g.input("x", DType::F32, [1]) * 2.0);
    Session::new(gpu, g.finish().unwrap(), &HashMap::new())
}

fn double(session: &mut Session) -> Result<f32, Error> {
    session.submit(&[], &[Input::F32(&[1.5])])?;
    Ok(session.output("y")?[0])
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn a_validation_error_is_logged_and_returned_and_the_device_goes_on() {
    let stderr = in_child(&[], || {
        let (gpu, errors) = listened();
        let failure =
            gpu.guarded(|| gpu.buffer("nothing", 16, BufferUsages::empty())).err().unwrap().to_string();
        assert!(failure.contains("Validation Error") && failure.contains("nothing"), "{failure}");
        assert_eq!(errors.try_iter().collect::<Vec<_>>(), [failure]);
        assert_eq!(double(&mut doubler(&gpu).unwrap()).unwrap(), 3.0);
    });
    assert_eq!(stderr, "");
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn a_lost_device_is_logged_and_fails_every_later_call() {
    let stderr = in_child(&[], || {
        let (gpu, errors) = listened();
        let mut session = doubler(&gpu).unwrap();
        assert_eq!(double(&mut session).unwrap(), 3.0);
        gpu.device.destroy();
        for failure in [double(&mut session).unwrap_err(), doubler(&gpu).err().unwrap()] {
            assert!(failure.to_string().contains("device was lost"), "{failure}");
            assert_eq!(errors.try_recv(), Ok(failure.to_string()));
        }
    });
    assert_eq!(stderr, "");
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn wgpu_s_messages_reach_the_callback() {
    in_child(&[], || {
        let (gpu, errors) = listened();
        ::log::error!(target: "wgpu_hal::vulkan", "from the driver");
        ::log::error!(target: "elsewhere", "from the program");
        doubler(&gpu).unwrap();
        assert_eq!(errors.try_iter().collect::<Vec<_>>(), ["from the driver"]);
    });
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn normed_rows_of_zeros_give_zeros_in_prefill() {
    let ones = |dtype: DType, shape: Vec<usize>| {
        let values = vec![1.0_f32; shape.iter().product()];
        StoredTensor { dtype, shape, data: dtype.encode_to_vec(&values).into() }
    };
    let weights = HashMap::from([
        ("gains".to_owned(), ones(DType::F32, vec![32])),
        ("w".to_owned(), ones(DType::F16, vec![4, 32])),
    ]);
    let g = Builder::new();
    let normed = g.input("x", DType::F32, [16, 32]).rms_norm(g.weight("gains", DType::F32, [32]), 1e-5);
    g.output("y", normed.linear(g.weight("w", DType::F16, [4, 32])));

    let gpu = Gpu::open(&Adapter::best(Api::NATIVE).unwrap()).unwrap();
    let mut session = Session::new(&gpu, g.finish().unwrap(), &weights).unwrap();
    session.submit(&[], &[Input::F32(&[0.0; 16 * 32])]).unwrap();
    assert_eq!(session.output("y").unwrap(), [0.0_f32; 16 * 4]);
}
