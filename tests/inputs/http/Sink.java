import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.debezium.server.http.HttpChangeConsumer;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Hands each line of stdin to Debezium Server's HTTP sink, whose settings are system properties. */
public class Sink {
    public static void main(String[] args) throws Exception {
        var sink = new HttpChangeConsumer();
        var connect = HttpChangeConsumer.class.getDeclaredMethod("connect");
        connect.setAccessible(true);
        connect.invoke(sink);

        var events = new ArrayList<ChangeEvent<Object, Object>>();
        new String(System.in.readAllBytes(), StandardCharsets.UTF_8).lines()
                .forEach(line -> events.add(standIn(ChangeEvent.class, line)));
        sink.handleBatch(events, standIn(RecordCommitter.class, null));
    }

    @SuppressWarnings("unchecked")
    static <T> T standIn(Class<?> type, String value) {
        return (T) Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (self, method, arguments) ->
                method.getName().equals("headers") ? List.of() : value);
    }
}
