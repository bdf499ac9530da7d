//! The choice of a device.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_wgpu::{Adapter, Api, Gpu};

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn auto_takes_only_hardware_and_a_name_takes_any_adapter() {
    let open = |choice| kvern_devices::open(choice, &DeviceOptions::default()).unwrap().name().to_owned();
    let (name, is_hardware) = (Api::NATIVE.name(), Adapter::best(Api::NATIVE).unwrap().is_hardware());
    assert_eq!(open(DeviceChoice::Auto), if is_hardware { name } else { "cpu" });
    assert_eq!(open(name.parse().unwrap()), name);
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn the_self_check_passes() {
    let cpu = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::default()).unwrap();
    kvern_devices::conformance::self_check(&Gpu::open(&Adapter::best(Api::NATIVE).unwrap()).unwrap(), &*cpu)
        .unwrap();
}
