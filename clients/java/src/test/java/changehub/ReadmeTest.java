package changehub;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

class ReadmeTest extends WithHub {
  @Test
  void theExampleRuns() throws Exception {
    String readme = Files.readString(Path.of("README.md"));
    Matcher example =
        Pattern.compile("prints `(.*?)`:\\s+```java\\R(.*?)```", Pattern.DOTALL).matcher(readme);
    assertTrue(example.find());
    Path source =
        Files.writeString(
            folder.resolve("Example.java"), example.group(2).replace("127.0.0.1:7440", address));
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    Path log = folder.resolve("example.log");
    Process process =
        new ProcessBuilder(java, "-cp", System.getProperty("java.class.path"), source.toString())
            .redirectError(log.toFile())
            .start();
    try {
      assertEquals(0, process.waitFor(), Files.readString(log));
      assertEquals(List.of(example.group(1)), process.inputReader().lines().toList());
    } finally {
      process.destroyForcibly();
    }
    assertEquals(List.of(), journal());
  }
}
