//! llama.cpp's list of adapters and their scales, in a request and on the route that sets the defaults.

use crate::Result;
use crate::fields::Field;
use crate::service::Service;

/// A scale for each of the model's adapters. Those that the list leaves out are off.
pub fn scales(list: Field, service: &Service) -> Result<Vec<f32>> {
    let count = service.runtime().model().adapters().len();
    let mut scales = vec![0.0; count];
    for mut entry in list.objects()? {
        let id: usize = entry.require("id")?;
        let scale = entry.take("scale").map_or(Ok(0.0), |field| field.number(-1e3..=1e3))?;
        match scales.get_mut(id) {
            Some(place) => *place = scale,
            None if scale == 0.0 => {}
            None => return Err(entry.invalid("id", format!("that of one of the model's {count} adapters"))),
        }
    }
    Ok(scales)
}
