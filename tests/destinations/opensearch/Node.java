import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.opensearch.common.logging.LogConfigurator;
import org.opensearch.common.settings.Settings;
import org.opensearch.index.reindex.ReindexPlugin;
import org.opensearch.node.InternalSettingsPreparer;
import org.opensearch.transport.Netty4Plugin;

/** One OpenSearch node on loopback. Takes its folder and port, and ends with its standard input. */
public class Node extends org.opensearch.node.Node {
  Node(Settings settings) {
    super(
        InternalSettingsPreparer.prepareEnvironment(settings, Map.of(), null, () -> "test"),
        List.of(Netty4Plugin.class, ReindexPlugin.class),
        true);
  }

  public static void main(String[] arguments) throws Exception {
    Settings settings =
        Settings.builder()
            .put("path.home", Path.of(arguments[0]))
            .put("network.host", "127.0.0.1")
            .put("http.port", arguments[1])
            .put("http.max_content_length", "256kb")
            .put("transport.port", "0")
            .put("discovery.type", "single-node")
            .put("cluster.routing.allocation.disk.threshold_enabled", false)
            .put("logger.level", "error")
            .build();
    LogConfigurator.setNodeName("test");
    LogConfigurator.configureWithoutConfig(settings);
    new Node(settings).start();
    System.in.read();
    Runtime.getRuntime().halt(0);
  }
}
