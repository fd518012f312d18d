//! An enum variant with data, written as a table with one key.

use serde::de::{Deserialize, DeserializeSeed, Deserializer, EnumAccess, VariantAccess, Visitor};

/// The variant's name and its data. Serde's own adapter hides the fields of a struct variant from
/// the deserializer, which would let unknown keys pass.
pub(super) struct Variant<N, D>(pub(super) N, pub(super) D);

impl<'de, N, D> EnumAccess<'de> for Variant<N, D>
where
    N: Deserializer<'de, Error = D::Error>,
    D: Deserializer<'de>,
{
    type Error = D::Error;
    type Variant = Data<D>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Data<D>), D::Error> {
        Ok((seed.deserialize(self.0)?, Data(self.1)))
    }
}

pub(super) struct Data<D>(D);

impl<'de, D: Deserializer<'de>> VariantAccess<'de> for Data<D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        Deserialize::deserialize(self.0)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, D::Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_struct("", fields, visitor)
    }
}
