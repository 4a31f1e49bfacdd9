package changehub;

/** What happened to a record or a program. */
public enum Operation {
  /** One that a newer hub has and this package lacks. */
  UNKNOWN,
  CREATE,
  UPDATE,
  DELETE,
  /** A program started. */
  START,
  /** A program ended. */
  EXIT,
  /** A program failed. */
  FAIL,
  REQUEST,
  RESPONSE,
  /** An existing record, read by a backfill. */
  LOAD,
  /** Every record of the table was removed. */
  TRUNCATE;

  private static final Operation[] BY_NUMBER = values();

  static Operation ofNumber(int number) {
    return number > 0 && number < BY_NUMBER.length ? BY_NUMBER[number] : UNKNOWN;
  }

  int number() {
    return ordinal();
  }
}
