import changehub.v1.CloseRequest;
import changehub.v1.CloseResponse;
import changehub.v1.HandleRequest;
import changehub.v1.HandleResponse;
import changehub.v1.HandleResult;
import changehub.v1.HandlerServiceGrpc;
import changehub.v1.OpenRequest;
import changehub.v1.OpenResponse;
import changehub.v1.Outcome;
import changehub.v1.Parcel;
import io.grpc.Server;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.net.InetSocketAddress;
import java.util.Collections;
import java.util.List;

/** A custom handler that appends each event's body to a file, as a line. */
public final class LineHandler extends HandlerServiceGrpc.HandlerServiceImplBase {
  private final String path;

  private LineHandler(String path) {
    this.path = path;
  }

  /** Takes a port and a file. Give a subscriber the destination {@code grpc://127.0.0.1:PORT}. */
  public static void main(String[] args) throws IOException, InterruptedException {
    if (args.length != 2) {
      System.err.println("usage: LineHandler PORT FILE");
      System.exit(2);
    }
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0]));
    var handler = new LineHandler(args[1]);
    Server server = NettyServerBuilder.forAddress(address).addService(handler).build().start();
    System.out.println("listening on 127.0.0.1:" + server.getPort());
    server.awaitTermination();
  }

  @Override
  public void open(OpenRequest request, StreamObserver<OpenResponse> answer) {
    // Only the handler knows its arguments, so it is the one to refuse a wrong one.
    if (request.getArgumentsCount() > 0) {
      String cause = "this handler takes no arguments; remove them";
      answer.onError(Status.INVALID_ARGUMENT.withDescription(cause).asException());
      return;
    }
    reply(answer, OpenResponse.getDefaultInstance());
  }

  @Override
  public void handle(HandleRequest request, StreamObserver<HandleResponse> answer) {
    List<HandleResult> results = write(request.getParcelsList());
    reply(answer, HandleResponse.newBuilder().addAllResults(results).build());
  }

  @Override
  public void close(CloseRequest request, StreamObserver<CloseResponse> answer) {
    reply(answer, CloseResponse.getDefaultInstance());
  }

  private List<HandleResult> write(List<Parcel> parcels) {
    if (parcels.stream().anyMatch(parcel -> parcel.getBody().isEmpty())) {
      return unavailable("this handler needs a body; choose a format other than protobuf");
    }
    try {
      append(parcels);
    } catch (IOException error) {
      return unavailable(error.toString());
    }
    HandleResult success = HandleResult.newBuilder().setOutcome(Outcome.OUTCOME_SUCCESS).build();
    return Collections.nCopies(parcels.size(), success);
  }

  private synchronized void append(List<Parcel> parcels) throws IOException {
    try (var file = new RandomAccessFile(path, "rw")) {
      var lines = new ByteArrayOutputStream();
      // A crash may have cut the last line short. Its event comes again.
      if (file.length() > 0) {
        file.seek(file.length() - 1);
        if (file.read() != '\n') {
          lines.write('\n');
        }
      }
      for (Parcel parcel : parcels) {
        parcel.getBody().writeTo(lines);
        lines.write('\n');
      }
      file.write(lines.toByteArray());
      // The hub forgets an event at its success, so it must be on disk by then.
      file.getFD().sync();
    }
  }

  /** No event is at fault: the hub waits, and sends them all again. */
  private static List<HandleResult> unavailable(String reason) {
    var result = HandleResult.newBuilder().setOutcome(Outcome.OUTCOME_UNAVAILABLE);
    return List.of(result.setReason(reason).build());
  }

  private static <T> void reply(StreamObserver<T> answer, T response) {
    answer.onNext(response);
    answer.onCompleted();
  }
}
