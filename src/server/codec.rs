//! The codec of the generated services: prost, except for the messages that carry events, which `wire` handles.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::Message;
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

pub trait Incoming: Sized + Send + 'static {
    fn read(bytes: Bytes) -> Result<Self, Status>;
}

pub trait Outgoing: Send + 'static {
    fn write(self, out: &mut EncodeBuf);
}

pub fn not_protobuf(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!(
        "the request is not valid protobuf ({error}); encode it with stubs made from the hub's API"
    ))
}

impl<T: Message + Default + 'static> Incoming for T {
    fn read(bytes: Bytes) -> Result<Self, Status> {
        Self::decode(bytes).map_err(not_protobuf)
    }
}

impl<T: Message + 'static> Outgoing for T {
    fn write(self, out: &mut EncodeBuf) {
        out.reserve(self.encoded_len());
        self.encode_raw(out);
    }
}

pub struct WireCodec<Out, In>(PhantomData<(Out, In)>);

impl<Out, In> Default for WireCodec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Outgoing, In: Incoming> Codec for WireCodec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: Outgoing, In> Encoder for WireCodec<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, item: Out, out: &mut EncodeBuf) -> Result<(), Status> {
        item.write(out);
        Ok(())
    }
}

impl<Out, In: Incoming> Decoder for WireCodec<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf) -> Result<Option<In>, Status> {
        In::read(bytes.copy_to_bytes(bytes.remaining())).map(Some)
    }
}
