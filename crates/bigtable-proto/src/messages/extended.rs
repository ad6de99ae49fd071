//! Adding the native dialect's fields to a generated message.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

/// Google's fields all have lower numbers.
const FIRST_NATIVE_TAG: u32 = 1000;

/// One message on the wire, with the fields of both `M` and `N`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extended<M, N> {
    /// The fields that Google defines.
    pub base: M,
    /// The fields of the [native dialect](crate::Dialect::Native), numbered from 1000.
    pub native: N,
}

impl<M, N: Default> From<M> for Extended<M, N> {
    fn from(base: M) -> Self {
        Self { base, native: N::default() }
    }
}

impl<M: Message, N: Message> Message for Extended<M, N> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.base.encode_raw(buffer);
        self.native.encode_raw(buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag < FIRST_NATIVE_TAG {
            self.base.merge_field(tag, wire_type, buffer, context)
        } else {
            self.native.merge_field(tag, wire_type, buffer, context)
        }
    }

    fn encoded_len(&self) -> usize {
        self.base.encoded_len() + self.native.encoded_len()
    }

    fn clear(&mut self) {
        self.base.clear();
        self.native.clear();
    }
}
