import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Counts a slot's changes with Debezium's embedded engine, which neither serializes nor stores them. Prints the
 * nanoseconds from the first to the last, and the peak memory in kB. Arguments: PORT SLOT CHANGES BATCH.
 */
public final class Engine implements DebeziumEngine.ChangeConsumer<ChangeEvent<SourceRecord, SourceRecord>> {
    private final long expected;
    private long count;
    private long began;

    private Engine(long expected) {
        this.expected = expected;
    }

    public static void main(String[] arguments) {
        int batch = Integer.parseInt(arguments[3]);
        Properties settings = new Properties();
        settings.setProperty("name", "compare");
        settings.setProperty("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.setProperty("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.setProperty("database.hostname", "127.0.0.1");
        settings.setProperty("database.port", arguments[0]);
        settings.setProperty("database.user", "postgres");
        settings.setProperty("database.dbname", "postgres");
        settings.setProperty("topic.prefix", "shop");
        settings.setProperty("plugin.name", "pgoutput");
        settings.setProperty("slot.name", arguments[1]);
        settings.setProperty("publication.name", "debezium");
        settings.setProperty("snapshot.mode", "no_data");
        settings.setProperty("tombstones.on.delete", "false");
        settings.setProperty("poll.interval.ms", "10");
        settings.setProperty("max.batch.size", Integer.toString(batch));
        settings.setProperty("max.queue.size", Integer.toString(4 * batch));
        DebeziumEngine.create(Connect.class)
                .using(settings)
                .notifying(new Engine(Long.parseLong(arguments[2])))
                .using((succeeded, message, error) -> {
                    System.err.println("the engine has ended: " + message + ": " + error);
                    Runtime.getRuntime().halt(1);
                })
                .build()
                .run();
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<SourceRecord, SourceRecord>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
            throws InterruptedException {
        if (events.isEmpty()) {
            return;
        }
        if (count == 0) {
            began = System.nanoTime();
        }
        count += events.size();
        committer.markProcessed(events.get(events.size() - 1));
        committer.markBatchFinished();
        if (count >= expected) {
            System.out.println((System.nanoTime() - began) + " " + peakMemory());
            Runtime.getRuntime().halt(count == expected ? 0 : 1);
        }
    }

    private static String peakMemory() {
        try {
            return Files.readString(Path.of("/proc/self/status")).split("VmHWM:\\s*")[1].split(" ")[0];
        } catch (java.io.IOException error) {
            throw new java.io.UncheckedIOException(error);
        }
    }
}
