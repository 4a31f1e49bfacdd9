// Package hubpb holds the messages and gRPC stubs of changehub's API, generated from its .proto files.
package hubpb
