//! The choice of a device.

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_wgpu::{Adapter, Api};

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn auto_takes_only_hardware_and_a_name_takes_any_adapter() {
    let open = |choice| kvern_devices::open(choice, &DeviceOptions::default()).unwrap().name().to_owned();
    let (name, is_hardware) = (Api::NATIVE.name(), Adapter::best(Api::NATIVE).unwrap().is_hardware());
    assert!(is_hardware || open(DeviceChoice::Auto) == "cpu");
    assert_eq!(open(name.parse().unwrap()), name);
}
